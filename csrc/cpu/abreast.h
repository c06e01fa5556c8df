// Small matrices abreast, one in each SIMD lane. Their rows are too short to fill packs, and a scan along a
// row waits on each step. A lane does the same arithmetic as a matrix alone, and so gives the same number.
#pragma once

#include "core/row_op.h"
#include "cpu/pack_pair.h"

namespace ts::cpu {

// Whether a thread's matrices are to go abreast. Those beyond `largest` would leave the cache. Two lanes
// would not pay, and the instruction sets that have so few round a pack's fma() twice.
template <class Real>
bool go_abreast(int64_t size, int64_t largest, int64_t matrices) {
  return Pack<double>::size >= 4 && matrices >= int64_t(Pack<Real>::size) && size <= largest;
}

// The memory of the next matrices, to be fetched a little at a time while the arithmetic runs. Moving them
// in and out of the lanes has no arithmetic of its own to hide the wait behind.
class Ahead {
 public:
  // Turns to the outputs of `count` matrices from `first` on, and the inputs of as many after them.
  template <class Op, class Batch>
  void aim(const Batch& batch, int64_t size, int64_t first, int count) {
    constexpr int kIn = RowTraits<Op>::kInputs;
    ranges_ = 0, next_ = end_ = 0;
    const auto offsets = batch.offsets(first);
    for (int k = 0; k < kIn + RowTraits<Op>::kOutputs; ++k) {
      const Operand& operand = batch.operands[k];
      const int64_t length = length_of(k < kIn ? Op::kInputs[k] : Op::kOutputs[k - kIn], size);
      if (!operand.data || operand.strides[batch.rank - 1] != length) continue;
      const int64_t bytes = element_size(operand.dtype), all = count * length * bytes;
      const uintptr_t start =
          reinterpret_cast<uintptr_t>(operand.data) + offsets[k] * bytes + (k < kIn ? all : 0);
      starts_[ranges_] = start, ends_[ranges_++] = start + all;
    }
  }

  TS_INLINE void fetch(int lines) {
    if (next_ >= end_) {
      if (ranges_ == 0) return;
      --ranges_, next_ = starts_[ranges_], end_ = ends_[ranges_];
    }
    for (int line = 0; line < lines; ++line)
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + 64 * line), 0, 2);
    next_ += 64 * lines;
  }

 private:
  uintptr_t next_ = 0, end_ = 0, starts_[kMaxInputs + kMaxOutputs], ends_[kMaxInputs + kMaxOutputs];
  int ranges_ = 0;
};

// Pack n gets entry n of each array.
template <class Real, class Stored>
TS_FLATTEN __attribute__((noinline)) void interleave(const Stored* const* arrays, int64_t count,
                                                     Real* packs) {
  constexpr int kWidth = Pack<Real>::size;
  if (count < kWidth) {
    for (int64_t n = 0; n < count * kWidth; ++n) packs[n] = arrays[n % kWidth][n / kWidth];
    return;
  }
  for (int64_t next = 0; next < count; next += kWidth) {
    const int64_t start = std::min(next, count - kWidth);  // the last block overlaps the one before
    Pack<Real> block[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) block[i] = load_as<Real>(arrays[i] + start);
    ts::transpose<Real>(block);
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) block[i].store_aligned(packs + (start + i) * kWidth);
  }
}

// The reverse, into arrays that follow each other. It reads on to the end of a whole block of packs.
// A stretch of each array is gathered first: stores that straddle cache lines take several times as long.
template <class Real, class Stored>
TS_FLATTEN __attribute__((noinline)) void deinterleave(const Real* packs, int64_t count, Stored* arrays) {
  constexpr int kWidth = Pack<Real>::size, kStretch = 16384 / sizeof(Pack<Real>);
  alignas(64) Stored gathered[kWidth][kStretch + 16];
  for (int64_t first = 0; first < count; first += kStretch) {
    int length = int(std::min<int64_t>(kStretch, count - first));
    for (int start = 0; start < length; start += kWidth)
      transpose_block(packs + (first + start) * kWidth, kWidth, gathered[0] + start, std::size(gathered[0]));
    asm("" : "+r"(length));  // given a bound, GCC would put a slower copy in place of the library's
    for (int i = 0; i < kWidth; ++i) std::copy_n(gathered[i], length, arrays + i * count + first);
  }
}

}  // namespace ts::cpu
