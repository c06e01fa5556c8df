// A row op on a GPU: one kernel with a thread for each row, and one with a thread for each matrix.
#pragma once

#include "core/row_op.h"
#include "cuda/pass.h"

namespace ts::cuda {

using RunMatrices = void (*)(const Job&);

template <class Op, class Real>
struct Matrix : MatrixBase<Op, Real> {
  const Extent* extents;

  TS_INLINE double at(int k, int64_t n) const {
    const Extent& extent = extents[k];
    return extent.rows == 1 || extent.is_contiguous() ? at(k, 0, n)
                                                      : at(k, n / extent.columns, n % extent.columns);
  }
  TS_INLINE double at(int k, int64_t i, int64_t j) const { return entry(k, i, j); }
  TS_INLINE Array<Real, Op::kTerms> terms(int64_t n) const { return Op::terms(entry(0, 0, n)); }

 private:
  TS_INLINE Real entry(int k, int64_t i, int64_t j) const {
    const Operand& input = this->operands[k];
    const int64_t offset = this->offsets[k] + extents[k].offset(i, j);
    if (input.dtype == kDTypeOf<Real>) return read<Real>(input.data, offset);
    return Real(load_element<double>(input.data, offset, input.dtype));
  }
};

template <class Op, class Real>
class Rows {
  static constexpr int kIn = RowTraits<Op>::kInputs;
  using Sums = Array<double, Op::kSums>;

 public:
  static void run(const Job& job) {
    const Rows rows(job);
    launch(job, job.elements() * rows.size_, EachRow{rows});
    launch(job, job.elements(), EachMatrix{rows});
  }

  struct EachRow {
    Rows rows;

    TS_INLINE void operator()(int64_t thread) const {
      const int64_t index = rows.size_.divide(thread);
      rows.shares_[thread] = Op::row(rows.matrix(index), thread - index * rows.size_);
    }
  };

  struct EachMatrix {
    Rows rows;

    TS_INLINE void operator()(int64_t index) const {
      Sums sums{};
      for (int64_t i = 0; i < rows.size_; ++i) {
        for (int s = 0; s < Op::kSums; ++s) sums[s] += rows.shares_[index * rows.size_ + i][s];
      }
      typename Op::Memo memo;
      Op::finish(rows.matrix(index), sums, memo);
    }
  };

 private:
  explicit Rows(const Job& job)
      : batch_(job), size_(job.matrices->size), shares_(static_cast<Sums*>(job.workspace)) {
    std::copy_n(job.matrices->extents, kIn, extents_);
  }

  TS_INLINE Matrix<Op, Real> matrix(int64_t index) const {
    return {{batch_.operands, batch_.offsets(index), size_}, extents_};
  }

  Batch<kIn, RowTraits<Op>::kOutputs> batch_;
  Extent extents_[kIn];
  Divisor size_;
  Sums* shares_;
};

}  // namespace ts::cuda
