// Polynomials whose coefficients are listed from the lowest degree up.
#pragma once

#include "math/number.h"

namespace ts {

template <class T, class... Higher>
TS_INLINE T polynomial(const T& x, double lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return T(RealOf<T>(lowest));
  } else {
    return fma(polynomial(x, higher...), x, T(RealOf<T>(lowest)));
  }
}

// Two points, and what a function does between them.
template <class T>
struct Interval {
  T from, to;
};
template <class T>
struct Chord {
  T start;  // f(from)
  T slope;  // (f(to) - f(from)) / (to - from), or the derivative where the two meet
};

// Horner's rule for the divided difference, which subtracts nothing.
template <class T, class... Higher>
TS_INLINE Chord<T> polynomial(const Interval<T>& x, double lowest, double next, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return {polynomial(x.from, lowest, next), T(RealOf<T>(next))};
  } else {
    const Chord<T> rest = polynomial(x, next, higher...);
    return {fma(rest.start, x.from, T(RealOf<T>(lowest))), fma(rest.slope, x.to, rest.start)};
  }
}

}  // namespace ts
