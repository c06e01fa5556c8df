// What a row op is: one whose element is a K x K matrix, and whose rows can be done in any order.
//
// It is a struct derived from RowOp, with these static members.
//
//   kName                  the name that Python asks for
//   kInputs, kOutputs      a letter for each, from Part in job.h
//   kRequired              a bit for each output that it always writes; by default, all
//   kOptional              a bit for each input that Python may leave out, by passing a number
//   kTerms, terms(x)       numbers that come from one entry of input 0 alone. The transcendental functions go
//                          here: it is a template on T, and the CPU runs it on SIMD packs.
//   row(m, i)              writes the outputs of row i, and returns its share of kSums sums
//   finish(m, sums, memo)  writes the scalar outputs, and may write over the others
//   Memo                   what a thread may keep from one matrix to the next
//   kHasTangent            whether the CPU also runs it on dual numbers: see cpu/tangents.h
//   kRunsAbreast           whether row() may run on a matrix in each SIMD lane: see cpu/abreast.h. A lane
//                          whose first sum is NaN is done again alone.
//
// `m` is the backend's view of one matrix:
//
//   Matrix::Number                   what it reads and the op works in: double, its Dual, or SIMD lanes
//   m.size                           K
//   m.scalar(k)                      input k
//   m.at(k, n), m.at(k, i, j)        an entry of input k; n counts a matrix's row by row
//   m.has(k)                         false for an input that was left out
//   m.terms(n)                       terms() of entry n of input 0
//   m.output(k)                      the contiguous array of output k, or null if it is not wanted
//   m.store(k, value)                writes a scalar output, if it is wanted
//
// The CPU gives whole matrices to a thread, and CUDA gives a thread to each row. Both add the rows' sums in
// double and in order.
#pragma once

#include <string>

#include "core/op.h"

namespace ts {

struct RowOp {
  static constexpr int kTerms = 0, kSums = 1;
  static constexpr unsigned kRequired = ~0u, kOptional = 0;
  static constexpr bool kHasTangent = false, kRunsAbreast = false;
  struct Memo {};

  template <class Matrix, class Sums, class Memo>
  TS_INLINE static void finish(const Matrix&, const Sums&, Memo&) {}
};

template <class Op>
constexpr bool kIsRowOp = std::is_base_of_v<RowOp, Op>;

// Whether a Matrix::Number is SIMD lanes.
template <class N>
constexpr bool kIsAbreast = !std::is_same_v<N, double> && !kIsDual<N>;

template <class Op>
struct RowTraits {
  static constexpr int kInputs = std::char_traits<char>::length(Op::kInputs);
  static constexpr int kOutputs = std::char_traits<char>::length(Op::kOutputs);
  static_assert(kInputs <= kMaxInputs && kOutputs <= kMaxOutputs);
};

// How many numbers an output has for each matrix.
TS_INLINE int64_t length_of(char part, int64_t size) {
  if (part == Part::kPacked) return size * (size - 1) / 2;
  return part == Part::kScalar ? 1 : part == Part::kMatrix ? size * size : size;
}

// The sums of a whole matrix.
template <class Op, class Matrix>
TS_INLINE auto sum_rows(const Matrix& m) {
  Array<typename Matrix::Number, Op::kSums> sums;
  for (int s = 0; s < Op::kSums; ++s) sums[s] = 0.0;
  for (int64_t i = 0; i < m.size; ++i) {
    const auto share = Op::row(m, i);
    for (int s = 0; s < Op::kSums; ++s) sums[s] += share[s];
  }
  return sums;
}

// A backend's entry for a row op. `Run` is how that backend calls it.
template <class Run>
struct RowKernels {
  Parts parts;
  int sums;
  Run in_float, in_double;
};

template <class Op, class Run>
void add_row_op(Run in_float, Run in_double) {
  op_table<RowKernels<Run>>()[Op::kName] = {
      {Op::kInputs, Op::kOutputs, Op::kRequired, Op::kOptional}, Op::kSums, in_float, in_double};
}

// Where each operand's part of matrix `index` of the batch begins: the inputs, then the outputs.
template <int Inputs, int Outputs>
struct Batch {
  int rank;
  int64_t sizes[kMaxRank];
  Operand operands[Inputs + Outputs];

  explicit Batch(const Job& job) : rank(job.rank) {
    for (int dim = 0; dim < rank; ++dim) sizes[dim] = job.sizes[dim];
    for (int k = 0; k < Inputs + Outputs; ++k)
      operands[k] = k < Inputs ? job.inputs[k] : job.outputs[k - Inputs];
  }

  TS_INLINE Array<int64_t, Inputs + Outputs> offsets(int64_t index) const {
    Array<int64_t, Inputs + Outputs> at{};
    for (int dim = rank - 1; dim >= 0; --dim) {
      const int64_t outer = dim == 0 ? 0 : index / sizes[dim];
      for (int k = 0; k < Inputs + Outputs; ++k)
        at[k] += (index - outer * sizes[dim]) * operands[k].strides[dim];
      index = outer;
    }
    return at;
  }
};

// The part of a view of one matrix that is the same on every backend.
template <class Op, class Real>
struct MatrixBase {
  using Number = double;
  static constexpr int kIn = RowTraits<Op>::kInputs, kOut = RowTraits<Op>::kOutputs;
  const Operand* operands;
  Array<int64_t, kIn + kOut> offsets;
  int64_t size;

  TS_INLINE bool has(int k) const { return operands[k].data; }
  TS_INLINE bool wants(int k) const { return operands[kIn + k].data; }
  TS_INLINE double scalar(int k) const { return operands[k].template load<double>(offsets[k], false); }
  TS_INLINE Real* output(int k) const {
    return wants(k) ? static_cast<Real*>(operands[kIn + k].data) + offsets[kIn + k] : nullptr;
  }
  TS_INLINE void store(int k, double value) const {
    if (wants(k)) operands[kIn + k].store(offsets[kIn + k], value);
  }
};

}  // namespace ts
