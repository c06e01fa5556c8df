// Jobs in which nothing varies but one count, as for a sample from one distribution. The kernel runs once on
// each small count, and the elements look their results up.
#pragma once

#include "cpu/count_terms.h"
#include "cpu/transfer.h"

namespace ts::cpu {

template <class Real>
class ResultTable {
  using P = Pack<Real>;
  static constexpr int kWidth = P::size;
  static_assert(kTabulatedCounts <= kTileSize<Real>);

 public:
  // Takes the constant inputs from any tile.
  ResultTable(TileKernel<Real> kernel, const TileArguments<Real>& tile, int inputs, int count)
      : kernel_(kernel), count_(count), table_(tile.request), misses_(tile.request) {
    for (int i = 0; i < inputs; ++i) {
      for (Buffers<Real>* buffers : {&table_, &misses_})
        std::fill_n(buffers->inputs[i], kTileSize<Real>, tile.inputs[i][0]);
    }
    for (int n = 0; n < kTabulatedCounts; ++n) table_.inputs[count][n] = Real(n);
    table_.arguments.length = kTabulatedCounts;
    const int deferred = kernel(table_.arguments);
    // The table serves the first stretch of counts that were not deferred.
    int j = 0;
    for (; j < deferred && table_.arguments.deferred[j] == first_; ++j) ++first_;
    if (j < deferred) end_ = table_.arguments.deferred[j];
  }

  // Does what kernel(tile) does, to the bit.
  int run(TileArguments<Real>& tile) {
    const Real* const counts = tile.inputs[count_];
    const int length = tile.length;
    tile.terms_are_current = false;  // the kernel has not seen every tile
    TableIndices<Real> indices;
    uint64_t missing[kTileSize<Real> / kWidth];
    int missed = 0;
    for (int start = 0; start < length; start += kWidth) {
      prefetch_next_tile(counts + start);
      missed += __builtin_popcountll(missing[start / kWidth] = indices.set(counts, start, first_, end_));
      if (2 * missed > start + 4 * kWidth)
        return kernel_(tile);  // moving so many would cost more than it saves
    }
    uint16_t positions[kTileSize<Real>];
    missed = 0;
    for (int start = 0; start < length; start += kWidth) {
      for (uint64_t lanes = missing[start / kWidth]; lanes; lanes &= lanes - 1) {
        const int position = start + __builtin_ctzll(lanes);
        if (position >= length) break;
        misses_.inputs[count_][missed] = counts[position];
        positions[missed++] = uint16_t(position);
      }
    }
    for (int k = 0; tile.request.outputs >> k; ++k) {
      if (tile.request.wants(k)) indices.look_up(table_.outputs[k], length, tile.outputs[k]);
    }
    if (missed == 0) return 0;
    pad(misses_.inputs[count_], missed);
    misses_.arguments.length = missed;
    const int deferred = kernel_(misses_.arguments);
    for (int j = 0; j < deferred; ++j) tile.deferred[j] = positions[misses_.arguments.deferred[j]];
    scatter(misses_, positions, tile);
    return deferred;
  }

 private:
  TileKernel<Real> kernel_;
  int count_;
  Buffers<Real> table_, misses_;
  int first_ = 0, end_ = kTabulatedCounts;
};

}  // namespace ts::cpu
