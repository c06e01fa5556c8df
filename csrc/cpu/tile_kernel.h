// An op as the CPU loops see it: functions over one tile of contiguous numbers. Only these are compiled
// for each op. Strides, dtypes, sums and threads are the loops' business, and are compiled once.
#pragma once

#include "core/backend.h"

namespace ts::cpu {

// A tile's buffers stay in the first-level cache together.
constexpr int kTileBytes = 2048;
template <class Real>
constexpr int kTileSize = kTileBytes / sizeof(Real);
constexpr int kMaxTerms = 16, kMaxCountTerms = 2;
constexpr int kTabulatedCounts = 256;  // tables hold the counts below this

// Asks for the same place in the next tile, which then arrives while the arithmetic runs.
TS_INLINE void prefetch_next_tile(const void* address) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kTileBytes), 0, 2);
}

// An op's count terms at each small count. The first kernel to see it fills it.
template <class Real>
struct CountTable {
  alignas(64) Real columns[kMaxCountTerms][kTabulatedCounts];
  bool is_filled = false;
};

struct Upcoming {
  const char* address;
  int lines;  // how many cache lines for each pack

  TS_INLINE void fetch(int first_pack, int packs) const {
    const char* const first = address + first_pack * lines * 64;
    TS_KEEP_LOOP
    for (int line = 0, end = packs * lines; line < end; ++line) __builtin_prefetch(first + line * 64, 0, 2);
  }
};

template <class Real>
struct TileArguments {
  Request request;
  int length;  // every array is readable and writable up to the next whole pack
  const Real* inputs[kMaxInputs];
  Real* outputs[kMaxOutputs];

  void* terms;                              // room for the op's shared terms, aligned for a pack
  bool terms_are_current;                   // they are there already, from a tile with the same shared inputs
  CountTable<Real>* count_table = nullptr;  // only if the shared inputs are the same throughout
  Upcoming upcoming[kMaxInputs + 1];        // other memory that the next tile needs, to be fetched meanwhile
  int upcoming_count = 0;
  uint16_t deferred[kTileSize<Real>];  // receives the positions of the elements that are not ordinary
};

// A kernel's arguments, with a buffer for each input and output.
template <class Real>
struct Buffers {
  TileArguments<Real> arguments;
  alignas(64) Real terms[kMaxTerms][kTileSize<Real>];
  alignas(64) Real inputs[kMaxInputs][kTileSize<Real>];
  alignas(64) Real outputs[kMaxOutputs][kTileSize<Real>];

  explicit Buffers(const Request& request) {
    arguments.request = request;
    arguments.terms = terms, arguments.terms_are_current = false;
    for (int i = 0; i < kMaxInputs; ++i) arguments.inputs[i] = inputs[i];
    for (int k = 0; k < kMaxOutputs; ++k) arguments.outputs[k] = outputs[k];
  }
};

// Copies the outputs of a tile of picked elements back to the positions that they were picked from.
template <class From, class To>
void scatter(const Buffers<From>& picked, const uint16_t* positions, TileArguments<To>& tile) {
  const int length = picked.arguments.length;
  for (int k = 0; tile.request.outputs >> k; ++k) {
    if (!tile.request.wants(k)) continue;
    To* const output = tile.outputs[k];
    for (int j = 0; j < length; ++j) output[positions[j]] = To(picked.outputs[k][j]);
  }
}

// Returns the number of deferred elements, whose outputs are garbage.
template <class Real>
using TileKernel = int (*)(TileArguments<Real>&);
using ElementKernel = void (*)(const double* inputs, const Request& request, double* outputs);

struct Kernels {
  Signature signature;
  bool quick_at_zero, has_count_terms;
  int terms;                        // how many numbers the shared terms of an element take
  TileKernel<float> in_float;       // order 1, and null for an iterative op
  TileKernel<double> in_double[2];  // by order
  ElementKernel exceptional[2];
  void (*exceptional_days)(const Job&, int64_t index);  // of an op that runs along days
};

// Does one by one the elements that a kernel in double has deferred.
inline void finish_deferred(const Kernels& kernels, TileArguments<double>& tile, int deferred) {
  const auto [counts, reals, shared] = kernels.signature;
  for (int j = 0; j < deferred; ++j) {
    const int position = tile.deferred[j];
    double inputs[kMaxInputs], outputs[kMaxOutputs];
    for (int i = 0; i < counts + reals; ++i) inputs[i] = tile.inputs[i][position];
    kernels.exceptional[tile.request.order - 1](inputs, tile.request, outputs);
    for (int k = 0; k < reals + (tile.request.order == 1); ++k) tile.outputs[k][position] = outputs[k];
  }
}

}  // namespace ts::cpu
