// One thread's share of a row op: for each matrix, the terms on SIMD packs, and then the rows.
#pragma once

#include <memory>

#include "core/row_op.h"
#include "cpu/abreast.h"
#include "cpu/transfer.h"

namespace ts::cpu {

using RunMatrices = void (*)(const Job&, int64_t first, int64_t end);

template <class Op, class Real>
struct Matrix : MatrixBase<Op, Real> {
  Array<const Real*, RowTraits<Op>::kInputs> inputs;
  Array<Real*, Op::kTerms> columns;  // each term, for every entry of input 0

  TS_INLINE double at(int k, int64_t n) const { return inputs[k][n]; }
  TS_INLINE double at(int k, int64_t i, int64_t j) const { return inputs[k][i * this->size + j]; }
  TS_INLINE Array<Real, Op::kTerms> terms(int64_t n) const {
    Array<Real, Op::kTerms> entry;
    for (int t = 0; t < Op::kTerms; ++t) entry[t] = columns[t][n];
    return entry;
  }
};

// Gives one input's part of a matrix as a contiguous array: where it lies, or else converted into a buffer.
template <class Real>
class PartReader {
 public:
  __attribute__((noinline)) const Real* read_at(const Operand& input, const Extent& extent, int64_t offset) {
    if (holds<Real>(input) && extent.is_contiguous()) return static_cast<const Real*>(input.data) + offset;
    if (buffer_ && offset == offset_) return buffer_.get();
    if (!buffer_) buffer_.reset(new Real[extent.rows * extent.columns]);
    offset_ = offset;
    visit(input.dtype, [&](auto type) {
      if (extent.is_contiguous()) {
        const void* const data = input.data;
        Real* __restrict const buffer = buffer_.get();
        for (int64_t n = 0, count = extent.rows * extent.columns; n < count; ++n)
          buffer[n] = Real(read<decltype(type)>(data, offset + n));
        return;
      }
      for (int64_t i = 0; i < extent.rows; ++i) {
        for (int64_t j = 0; j < extent.columns; ++j)
          buffer_[i * extent.columns + j] =
              Real(read<decltype(type)>(input.data, offset + extent.offset(i, j)));
      }
    });
    return buffer_.get();
  }

 private:
  std::unique_ptr<Real[]> buffer_;
  int64_t offset_ = 0;
};

// Pairs where the registers hold them. Four terms or more are those of dual numbers, which take twice the
// room.
template <class Op, class Real>
using TermNumber =
    std::conditional_t<sizeof(Pack<Real>) == 64 && (Op::kTerms < 4), PackPair<Real>, Pack<Real>>;

template <class Op, class Real>
TS_FLATTEN __attribute__((noinline)) void compute_terms(const Real* entries, int64_t count,
                                                        Array<Real*, Op::kTerms> columns, Ahead& ahead) {
  using T = TermNumber<Op, Real>;
  constexpr int kWidth = T::size;
  const Lanes<T> all(0, kWidth);
  const int64_t whole = count / kWidth * kWidth;
  Real last[kWidth] = {};
  std::copy(entries + whole, entries + count, last);
  for (int64_t start = 0; start < count; start += kWidth) {
    ahead.fetch(8);
    const auto terms = Op::terms(all.load(start < whole ? entries + start : last));
    for (int t = 0; t < Op::kTerms; ++t) all.store(terms[t], columns[t] + start);
  }
}

// The view of one matrix after another, and the buffers behind it.
template <class Op, class Real>
class MatrixReader : public Matrix<Op, Real> {
  static constexpr int kIn = RowTraits<Op>::kInputs;

 public:
  void move_to(const Job& job, const Batch<kIn, RowTraits<Op>::kOutputs>& batch, int64_t index) {
    this->operands = batch.operands, this->size = job.matrices->size, this->offsets = batch.offsets(index);
    for (int k = 0; k < kIn; ++k) {
      if (Op::kInputs[k] != Part::kScalar && this->has(k))
        this->inputs[k] = readers_[k].read_at(job.inputs[k], job.matrices->extents[k], this->offsets[k]);
    }
  }

 private:
  PartReader<Real> readers_[kIn];
};

template <class Op, class Real>
void run_one_by_one(const Job& job, int64_t first, int64_t end, typename Op::Memo& memo) {
  const Batch<RowTraits<Op>::kInputs, RowTraits<Op>::kOutputs> batch(job);
  MatrixReader<Op, Real> m{};
  Ahead ahead;
  const int64_t entries = job.matrices->extents[0].columns, padded = entries + PackPair<Real>::size;
  const std::unique_ptr<Real[]> terms(Op::kTerms ? new Real[Op::kTerms * padded] : nullptr);
  for (int t = 0; t < Op::kTerms; ++t) m.columns[t] = terms.get() + t * padded;

  for (int64_t index = first; index < end; ++index) {
    [[maybe_unused]] const int64_t last_offset = m.offsets[0];
    m.move_to(job, batch, index);
    if constexpr (Op::kTerms > 0) {
      if (index == first || m.offsets[0] != last_offset)
        compute_terms<Op>(m.inputs[0], entries, m.columns, ahead);
    }
    Op::finish(m, sum_rows<Op>(m), memo);
  }
}

}  // namespace ts::cpu
