// w = L^-1 d for one vector, and the gradient of |w|^2. `factor(i, j)` gives an entry of L.
#pragma once

#include <cstdint>

#include "core/platform.h"

namespace ts {

// Turns d into w, and returns |w|^2.
template <class N, class Factor>
TS_INLINE N whiten(int64_t size, const Factor& factor, N* w) {
  N squared = 0.0;
  for (int64_t i = 0; i < size; ++i) {
    N rest = w[i];
    for (int64_t j = 0; j < i; ++j) rest -= factor(i, j) * w[j];
    w[i] = rest / factor(i, i), squared += w[i] * w[i];
  }
  return squared;
}

// With v = 2 L^-T w, the partials of |w|^2 are v in d and -v w' in L. This sets v and adds the second to rows
// `stride` apart, each times a gradient.
template <class N, class Factor>
TS_INLINE void whiten_reverse(int64_t size, const Factor& factor, const N* w, const N& gradient, N* v,
                              N* in_factor, int64_t stride) {
  for (int64_t i = 0; i < size; ++i) v[i] = 2 * gradient * w[i];
  for (int64_t i = size - 1; i >= 0; --i) {
    const N own = v[i] = v[i] / factor(i, i);
    for (int64_t j = 0; j < i; ++j) v[j] -= factor(i, j) * own;
    for (int64_t j = 0; j <= i; ++j) in_factor[i * stride + j] -= own * w[j];
  }
}

}  // namespace ts
