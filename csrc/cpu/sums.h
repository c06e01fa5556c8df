// Summed outputs. The tiles are dealt into chunks by the shape alone, each chunk adds up in double in a
// fixed order, and so do the chunks' totals. The result depends on neither timing nor the number of threads.
#pragma once

#include <vector>

#include "cpu/tile_kernel.h"
#include "cpu/transfer.h"

namespace ts::cpu {

// The range of an output's elements that one chunk adds to, and their totals.
struct Totals {
  int64_t begin = 0, end = 0;
  std::vector<double> values;

  void clear() { values.assign(end - begin, 0.0); }
  double* at(int64_t offset) { return values.data() + (offset - begin); }
};

template <class Real>
TS_INLINE double sum_in_double(const Real* values, int length) {
  constexpr int kWidth = Pack<double>::size, kChains = 4;
  Pack<double> sums[kChains] = {0.0, 0.0, 0.0, 0.0};
  int i = 0;
  for (; i + kChains * kWidth <= length; i += kChains * kWidth) {
    for (int chain = 0; chain < kChains; ++chain) sums[chain] += load_as<double>(values + i + chain * kWidth);
  }
  for (; i + kWidth <= length; i += kWidth) sums[0] += load_as<double>(values + i);
  double total = i ? reduce_add((sums[0] + sums[1]) + (sums[2] + sums[3])) : 0;
  for (; i < length; ++i) total += values[i];
  return total;
}

// Sums each run of a tile's buffer, a pack of runs at a time while whole packs can be read along them.
template <class Real>
void add_runs(const Real* __restrict values, int length, const Layout& layout, double* __restrict totals) {
  using P = Pack<double>;
  constexpr int kWidth = P::size;
  const int run = layout.run, last = (run - 1) / kWidth * kWidth;
  const auto in_run = P::batch_bool_type::from_mask((uint64_t(1) << (run - last)) - 1);
  int start = 0;
  for (int done = 0;
       start + (kWidth - 1) * run + last + kWidth <= kTileSize<Real> && start + kWidth * run <= length;
       start += kWidth * run, done += kWidth) {
    P sums[kWidth];
#pragma GCC unroll 8
    for (int i = 0; i < kWidth; ++i)
      sums[i] = select(in_run, load_as<double>(values + start + i * run + last), P(0));
    for (int k = 0; k < last; k += kWidth) {
#pragma GCC unroll 8
      for (int i = 0; i < kWidth; ++i) sums[i] += load_as<double>(values + start + i * run + k);
    }
    const P across = sums_across(sums);
    if (layout.runs_are_adjacent) {
      (P::load_unaligned(totals + done) + across).store_unaligned(totals + done);
      continue;
    }
    double lanes[kWidth];
    across.store_unaligned(lanes);
    for (int i = 0; i < kWidth; ++i) totals[layout.offsets[start + i * run]] += lanes[i];
  }
  for (; start < length; start += run) totals[layout.offsets[start]] += sum_in_double(values + start, run);
}

template <class Real>
void add_tile(const Real* __restrict values, int length, const Layout& layout, double* __restrict totals) {
  if (layout.kind == Layout::kConstant) {
    *totals += sum_in_double(values, length);
  } else if (layout.kind == Layout::kContiguous) {
    for (int i = 0; i < length; ++i) totals[i] += values[i];
  } else if (layout.run > 1) {
    add_runs(values, length, layout, totals);
  } else if (layout.stretch >= int(Pack<double>::size)) {
    for (int start = 0; start < length; start += layout.stretch) {
      double* __restrict const row = totals + layout.offsets[start];
      for (int i = 0; i < layout.stretch; ++i) row[i] += values[start + i];
    }
  } else {
    for (int i = 0; i < length; ++i) totals[layout.offsets[i]] += values[i];
  }
}

// Writes each of the `size` elements of an output as the sum of the chunks' totals.
inline void write_totals(std::vector<Totals>& chunks, const Operand& output, int64_t size) {
  constexpr int kBlock = 1024;
  double block[kBlock];
  for (int64_t begin = 0; begin < size; begin += kBlock) {
    const int64_t end = std::min(begin + kBlock, size);
    std::fill(block, block + (end - begin), 0.0);
    for (const Totals& chunk : chunks) {
      const int64_t last = std::min(end, chunk.end);
      for (int64_t i = std::max(begin, chunk.begin); i < last; ++i)
        block[i - begin] += chunk.values[i - chunk.begin];
    }
    write(output, begin, int(end - begin), block);
  }
}

}  // namespace ts::cpu
