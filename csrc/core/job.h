// What the Python module hands to a backend: one op over a broadcast shape, as pointers and strides.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/dtype.h"

namespace ts {

constexpr int kMaxRank = 25;  // after dimensions are merged; torch's own kernels stop there too
constexpr int kMaxInputs = 13;
constexpr int kMaxOutputs = 10;

// An array laid over the job's shape. Strides count elements, and are 0 where it is broadcast.
// An input without data is a constant. An output without data is not wanted; one with a stride of 0
// receives the sum along that dimension. Outputs are contiguous in their own shape.
struct Operand {
  void* data = nullptr;
  DType dtype = DType::kFloat64;
  double constant = 0;
  int64_t strides[kMaxRank];

  template <class Real>
  TS_INLINE Real load(int64_t offset, bool exact) const {
    if (!data) return to_working<Real>(constant, exact);
    return visit(dtype,
                 [&](auto type) { return to_working<Real>(read<decltype(type)>(data, offset), exact); });
  }

  TS_INLINE void store(int64_t offset, double value) const {
    visit_floating(dtype,
                   [&](auto type) { static_cast<decltype(type)*>(data)[offset] = decltype(type)(value); });
  }
};

// The linear predictor of a regression. The job's last dimension runs over the rows of x.
struct Regression {
  int64_t columns;
  Operand x, beta;  // each points at its first column
  int64_t x_column_stride, beta_column_stride;
  int added_to_input = -1;  // the input to which x . beta is added, if any
  int pulled_output = -1;   // the output whose product with x is summed into beta_gradient, if any
  Operand beta_gradient;
};

// What a tensor holds of each K x K matrix of a row op.
struct Part {
  static constexpr char kScalar = 's', kVector = 'v', kMatrix = 'm';
  static constexpr char kPacked = 'p';    // a number for each entry below the diagonal
  static constexpr char kDiagonal = 'd';  // an input matrix, of which the op sees the diagonal as a vector
};

// How an input's part of one matrix lies in memory. Anything but a matrix has one row.
struct Extent {
  int64_t rows = 1, columns = 1, row_stride = 0, column_stride = 0;

  TS_INLINE int64_t offset(int64_t i, int64_t j) const { return i * row_stride + j * column_stride; }
  TS_INLINE bool is_contiguous() const { return column_stride == 1 && (rows == 1 || row_stride == columns); }
};

// The matrices of a row op. The job's dimensions are those of the batch, and no output is summed.
struct Matrices {
  int64_t size;  // K
  Extent extents[kMaxInputs];
};

// What to compute. The outputs of order 1 are the value and the partial in each real argument;
// those of order 2 are one column of the Hessian: the derivative of each partial in one real argument.
struct Request {
  int order = 1;
  unsigned outputs = 0;  // a bit for each one that is wanted
  int column = 0;

  TS_INLINE bool wants(int output) const { return (outputs >> output) & 1; }
};

struct Job {
  std::string_view op;
  Request request;
  bool single = false;  // compute in float where that is accurate

  int rank = 0;  // at least 1; no size is 0
  int64_t sizes[kMaxRank];
  int input_count = 0, output_count = 0;
  Operand inputs[kMaxInputs], outputs[kMaxOutputs];
  const Regression* regression = nullptr;
  const Matrices* matrices = nullptr;  // for a row op

  std::atomic<bool>* found_invalid = nullptr;  // if given, set at an invalid element

  int threads = 1;
  int device = 0;
  void* stream = nullptr;
  void* workspace = nullptr;

  int64_t elements() const {
    int64_t count = 1;
    for (int dim = 0; dim < rank; ++dim) count *= sizes[dim];
    return count;
  }

  // Whether the job is over before a thread could wake.
  bool is_small() const {
    constexpr double kLarge = 2048;
    const double size = matrices ? double(matrices->size) : 1;
    return double(elements()) * size * size < (matrices ? 8 * kLarge : kLarge);
  }

  // How many elements an operand has of its own.
  int64_t elements_of(const Operand& operand) const {
    int64_t count = 1;
    for (int dim = 0; dim < rank; ++dim) count *= operand.strides[dim] ? sizes[dim] : 1;
    return count;
  }

  bool is_summed(const Operand& output) const { return output.data && elements_of(output) < elements(); }

  // Sets of dimensions, a bit for each: all, and those along which an operand or any of a set of inputs
  // varies.
  uint32_t all_dims() const { return (1u << rank) - 1; }

  uint32_t varying_dims(const Operand& operand) const {
    uint32_t dims = 0;
    for (int dim = 0; dim < rank; ++dim) dims |= uint32_t(operand.strides[dim] != 0) << dim;
    return dims;
  }

  uint32_t varying_dims(unsigned input_set) const {
    uint32_t dims = 0;
    for (int i = 0; i < input_count; ++i) dims |= (input_set >> i) & 1 ? varying_dims(inputs[i]) : 0;
    return dims;
  }
};

}  // namespace ts
