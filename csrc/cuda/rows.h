// A row op on a GPU: one launch with a thread for each row, and one with a thread for each matrix.
#pragma once

#include "core/row_op.h"
#include "cuda/launch.h"

namespace ts::cuda {

using RunMatrices = void (*)(const Job&);

template <class Op, class Real>
struct Matrix : MatrixBase<Op, Real> {
  const Extent* extents;

  TS_INLINE double at(int k, int64_t n) const { return at(k, 0, n); }
  TS_INLINE double at(int k, int64_t i, int64_t j) const {
    return this->operands[k].template load<double>(this->offsets[k] + extents[k].offset(i, j), false);
  }
  TS_INLINE Array<Real, Op::kTerms> terms(int64_t n) const { return Op::terms(Real(at(0, n))); }
};

template <class Op, class Real>
class Rows {
  using Sums = Array<double, Op::kSums>;

 public:
  static void run(const Job& job) {
    Rows body(job);
    launch(job, job.elements() * body.matrices_.size, body);
    body.finishing_ = true;
    launch(job, job.elements(), body);
  }

  TS_INLINE void operator()(int64_t thread) const {
    const int64_t size = matrices_.size, index = finishing_ ? thread : thread / size;
    const Matrix<Op, Real> m{{batch_.operands, batch_.offsets(index), size}, matrices_.extents};
    if (!finishing_) {
      shares_[thread] = Op::row(m, thread % size);
      return;
    }
    Sums sums{};
    for (int64_t i = 0; i < size; ++i) {
      for (int s = 0; s < Op::kSums; ++s) sums[s] += shares_[index * size + i][s];
    }
    typename Op::Memo memo;
    Op::finish(m, sums, memo);
  }

 private:
  explicit Rows(const Job& job)
      : batch_(job), matrices_(*job.matrices), shares_(static_cast<Sums*>(job.workspace)) {}

  Batch<RowTraits<Op>::kInputs, RowTraits<Op>::kOutputs> batch_;
  Matrices matrices_;
  Sums* shares_;
  bool finishing_ = false;
};

}  // namespace ts::cuda
