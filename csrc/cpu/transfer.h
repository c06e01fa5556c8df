// Moves a tile between a tensor, in any dtype and layout, and a contiguous buffer in the working precision.
#pragma once

#include <algorithm>

#include "cpu/simd.h"
#include "cpu/tile_kernel.h"
#include "cpu/tiling.h"

namespace ts::cpu {

template <class Real>
constexpr int whole_packs(int length) {
  constexpr int kWidth = Pack<Real>::size;
  return (length + kWidth - 1) / kWidth * kWidth;
}

// Whether an operand's memory is an array of Real.
template <class Real>
bool holds(const Operand& operand) {
  return operand.data && operand.dtype == kDTypeOf<Real> &&
         reinterpret_cast<uintptr_t>(operand.data) % sizeof(Real) == 0;
}

// The tile where it lies, or null if a kernel cannot work on it there.
template <class Real>
Real* in_place(const Operand& operand, const Layout& layout, int64_t offset, int length) {
  const bool usable =
      layout.kind == Layout::kContiguous && length == whole_packs<Real>(length) && holds<Real>(operand);
  return usable ? static_cast<Real*>(operand.data) + offset : nullptr;
}

// Fills the last pack with copies of the first element, so that its spare lanes are as ordinary as that.
template <class Real>
void pad(Real* buffer, int length) {
  std::fill(buffer + length, buffer + whole_packs<Real>(length), buffer[0]);
}

// In whole packs where the buffer has room. The next run overwrites what spills.
template <class Real>
TS_INLINE void fill_run(Real* buffer, int start, int run, Real value) {
  constexpr int kWidth = Pack<Real>::size;
  if (start + whole_packs<Real>(run) > kTileSize<Real>) return void(std::fill_n(buffer + start, run, value));
  for (int i = 0; i < run; i += kWidth) Pack<Real>(value).store_unaligned(buffer + start + i);
}

// Repeats each value along its run. With AVX-512, one shuffle fills a pack from all the short runs in it.
template <class Real>
void spread(const Real* values, const Layout& layout, int length, Real* __restrict buffer) {
  using Word = typename Bits<Real>::Integer;
  constexpr int kWidth = Pack<Real>::size;
  const int run = layout.run;
  int start = 0;
  if constexpr (sizeof(Pack<Real>) == 64) {
    const uint16_t* const runs = layout.runs.data();
    for (; run < 2 * kWidth && start + kWidth <= length; start += kWidth) {
      Word places[kWidth];
      std::copy_n(runs + start, kWidth, places);
      swizzle(Pack<Real>::load_unaligned(values + runs[start]),
              Pack<Word>::load_unaligned(places) - Word(runs[start]))
          .store_unaligned(buffer + start);
    }
  }
  for (int r = start / run; r * run < length; ++r) fill_run(buffer, r * run, run, values[r]);
}

template <class Real>
void gather(const Operand& operand, const Layout& layout, int64_t offset, int length, bool exact,
            Real* __restrict buffer) {
  if (layout.kind == Layout::kConstant) {
    std::fill_n(buffer, whole_packs<Real>(length), operand.load<Real>(offset, exact));
    return;
  }
  visit(operand.dtype, [&](auto type) {
    using Stored = decltype(type);
    const void* data = operand.data;
    const int64_t* offsets = layout.offsets.data();
    if (layout.kind == Layout::kContiguous) {
      for (int i = 0; i < length; ++i) buffer[i] = to_working<Real>(read<Stored>(data, offset + i), exact);
    } else if (layout.run > 1) {
      const int run = layout.run, runs = length / run;
      Real values[kTileSize<Real> / 2 + Pack<Real>::size];
      if (layout.runs_are_adjacent) {
        for (int r = 0; r < runs; ++r) values[r] = to_working<Real>(read<Stored>(data, offset + r), exact);
        // The next tile's, which are too few for the processor to see a stream in them.
        const uintptr_t next = reinterpret_cast<uintptr_t>(data) + (offset + runs) * sizeof(Stored);
        for (size_t byte = 0; byte < runs * sizeof(Stored) + 64; byte += 64)
          __builtin_prefetch(reinterpret_cast<const void*>(next + byte));
      } else {
        for (int r = 0; r < runs; ++r)
          values[r] = to_working<Real>(read<Stored>(data, offset + offsets[r * run]), exact);
      }
      std::fill_n(values + runs, Pack<Real>::size, Real(0));
      spread(values, layout, length, buffer);
    } else {
      for (int i = 0; i < length; ++i)
        buffer[i] = to_working<Real>(read<Stored>(data, offset + offsets[i]), exact);
    }
  });
  pad(buffer, length);
}

// The same for chosen positions of the tile, in double.
inline void gather_at(const Operand& operand, const Layout& layout, int64_t offset, const uint16_t* positions,
                      int length, double* __restrict buffer) {
  if (layout.kind == Layout::kConstant) return gather(operand, layout, offset, length, false, buffer);
  visit(operand.dtype, [&](auto type) {
    for (int i = 0; i < length; ++i)
      buffer[i] = double(read<decltype(type)>(operand.data, offset + layout.offset(positions[i])));
  });
  pad(buffer, length);
}

// Writes `length` consecutive elements of an output.
template <class Real>
void write(const Operand& output, int64_t offset, int length, const Real* __restrict buffer) {
  visit_floating(output.dtype, [&](auto type) {
    using Stored = decltype(type);
    Stored* data = static_cast<Stored*>(output.data) + offset;
    for (int i = 0; i < length; ++i) data[i] = Stored(buffer[i]);
  });
}

}  // namespace ts::cpu
