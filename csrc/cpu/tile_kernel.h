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

  bool terms_are_current = false;  // the shared inputs are those of the last call
  alignas(64) char terms[kMaxTerms * kTileBytes];
  uint16_t deferred[kTileSize<Real>];  // receives the positions of the elements that are not ordinary
};

// Returns the number of deferred elements, whose outputs are garbage.
template <class Real>
using TileKernel = int (*)(TileArguments<Real>&);
using ElementKernel = void (*)(const double* inputs, const Request& request, double* outputs);

struct Kernels {
  Signature signature;
  TileKernel<float> in_float;      // order 1
  TileKernel<double> in_double[2];  // by order
  ElementKernel exceptional[2];
};

}  // namespace ts::cpu
