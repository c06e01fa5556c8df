// Small functions of any number type.
#pragma once

#include "math/polynomial.h"

namespace ts {

template <class T>
TS_INLINE T larger(const T& a, const T& b) {
  return select(a < b, b, a);
}

template <class T>
TS_INLINE T smaller(const T& a, const T& b) {
  return select(b < a, b, a);
}

template <class T>
TS_INLINE T magnitude(const T& x) {
  return select(x < T(0), -x, x);
}

// e^x - 1, given e^x. Near 0 it is Taylor's series, up to the last term that the precision can see.
template <class T>
TS_INLINE T exp_minus_one(const T& x, const T& power) {
  T series;
  if constexpr (kIsSingle<T>) {
    series = polynomial(x, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  } else {
    series = polynomial(x, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                        1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  }
  return select(magnitude(x) < T(0.3), fma(x * x, series, x), power - T(1));
}

template <class T>
TS_INLINE T exp_minus_one(const T& x) {
  return exp_minus_one(x, exp(x));
}

}  // namespace ts
