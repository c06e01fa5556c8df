// An op as the CPU loops see it: functions over one tile of contiguous numbers. Only these are compiled
// for each op. Strides, dtypes, sums and threads are the loops' business, and are compiled once.
#pragma once

#include "core/backend.h"

namespace ts::cpu {

// A tile's buffers stay in the first-level cache together.
constexpr int kTileBytes = 2048;
template <class Real>
constexpr int kTileSize = kTileBytes / sizeof(Real);
constexpr int kMaxTerms = 16;

template <class Real>
struct TileArguments {
  Request request;
  int length;  // every array is readable and writable up to the next whole pack
  const Real* inputs[kMaxInputs];
  Real* outputs[kMaxOutputs];

  void* terms;             // room for the op's shared terms, aligned for a pack
  bool terms_are_current;  // they are there already, from a tile with the same shared inputs
  uint16_t deferred[kTileSize<Real>];  // receives the positions of the elements that are not ordinary
};

// Returns the number of deferred elements, whose outputs are garbage.
template <class Real>
using TileKernel = int (*)(TileArguments<Real>&);
using ElementKernel = void (*)(const double* inputs, const Request& request, double* outputs);

struct Kernels {
  Signature signature;
  int terms;  // how many numbers the shared terms of an element take
  TileKernel<float> in_float;      // order 1
  TileKernel<double> in_double[2];  // by order
  ElementKernel exceptional[2];
};

}  // namespace ts::cpu
