// Tiles whose counts are mostly zero, for ops that are much quicker on a pack of zeros. Such packs are rare
// as the counts come, so the tile is run as if all were zero, and then the others are packed and run again.
#pragma once

#include "cpu/tile_kernel.h"
#include "cpu/transfer.h"

namespace ts::cpu {

// Lists the positions of the counts that are not zero and returns how many there are, or -1 if too many.
template <class Real>
int find_nonzero(const Real* counts, int length, uint16_t* positions) {
  constexpr int kWidth = Pack<Real>::size, kBlock = 64;
  int found = 0;
  for (int block = 0; block < length; block += kBlock) {
    const int size = std::min(kBlock, length - block);
    uint64_t nonzero = 0;
    for (int i = 0; i < size; i += kWidth) {
      prefetch_next_tile(counts + block + i);
      nonzero |= (Pack<Real>::load_unaligned(counts + block + i) != Pack<Real>(0)).mask() << i;
    }
    nonzero &= ~uint64_t(0) >> (kBlock - size);
    // The wider a pack, the more the moves cost beside the arithmetic that they save.
    if ((found + __builtin_popcountll(nonzero)) * (kWidth < 16 ? 3 : 5) > block + 2 * kBlock) return -1;
    for (; nonzero; nonzero &= nonzero - 1) positions[found++] = uint16_t(block + __builtin_ctzll(nonzero));
  }
  return found;
}

// Does what kernel(tile) does, to the bit. The count is the first input.
template <class Real>
int run_skipping_zeros(TileKernel<Real> kernel, TileArguments<Real>& tile, int inputs) {
  alignas(64) static constexpr Real kZeros[kTileSize<Real>] = {};
  const Real* counts = tile.inputs[0];
  uint16_t positions[kTileSize<Real>];
  const int nonzero = tile.length < 128 ? -1 : find_nonzero(counts, tile.length, positions);
  if (nonzero <= 0) return kernel(tile);

  tile.inputs[0] = kZeros;
  uint16_t* const listed = tile.deferred + kernel(tile);
  tile.inputs[0] = counts;
  uint16_t* deferred = std::remove_if(tile.deferred, listed, [&](int at) { return counts[at] != 0; });

  Buffers<Real> packed(tile.request);
  packed.arguments.length = nonzero;
  for (int i = 0; i < inputs; ++i) {
    const Real* from = tile.inputs[i];
    for (int j = 0; j < nonzero; ++j) packed.inputs[i][j] = from[positions[j]];
    pad(packed.inputs[i], nonzero);
  }
  const int also_deferred = kernel(packed.arguments);
  for (int j = 0; j < also_deferred; ++j) *deferred++ = positions[packed.arguments.deferred[j]];
  scatter(packed, positions, tile);
  return int(deferred - tile.deferred);
}

}  // namespace ts::cpu
