// lgamma(x + n) - lgamma(x) in a form whose every term is a multiple of n, so that a tiny n keeps its digits.
// With z = x + n and P(x) = x (x + 1) ... (x' - 1), it is
//
//     (x' - 1/2) log(z' / x') + n (log z' - 1) + S(z') - S(x') - log(P(z) / P(x)).
#pragma once

#include "math/stirling.h"

namespace ts {

// log(P(z) / P(x)). P is u = x (x + 1) in float, and u (u + 2) with u = x (x + 3) in double.
template <class T>
TS_INLINE T log_rising_steps(const T& x, const T& z, const T& n) {
  const T last = T(kShift<T> - 1), below = x * (x + last), above = z * (z + last), gap = n * (x + z + last);
  if constexpr (kIsSingle<T>) {
    return log_ratio(above, below, gap);
  } else {
    return log_ratio(above * (above + T(2)), below * (below + T(2)), gap * (above + below + T(2)));
  }
}

// The above with `log_z` in the place of log z', for a caller that merges that logarithm with its own.
template <class T>
TS_INLINE T log_rising_factorial(const Factorial<T>& from, const Factorial<T>& to, const T& n,
                                 const T& log_z) {
  const Chord<T> f = stirling_series<T>(Interval<T>{from.inverse * from.inverse, to.inverse * to.inverse});
  const T series_slope =
      from.inverse * to.inverse * fma(to.inverse * (from.inverse + to.inverse), f.slope, f.start);
  const T linear = log_z - T(1) - series_slope;
  return fma(from.shifted - T(0.5), log_shifted_ratio(to, from, n),
             fma(n, linear, -log_rising_steps(from.x, to.x, n)));
}

// log(Gamma(x + n) / (Gamma(x) n!) scale^n), given z' scale. An infinite x has the limit at a fixed x scale.
template <class T>
TS_OUTLINE T log_scaled_multiset(const T& x, const T& n, const T& scaled_shift) {
  const T zero = T(0), one = T(1);
  const Factorial<T> count(one + n);
  const T rising = log_rising_factorial(Factorial<T>(x), Factorial<T>(x + n), n, zero);
  return select(x == T(kInfinity), zero, rising) -
         log_rising_factorial(Factorial<T>(one), count, n, log_ratio(count.shifted, scaled_shift));
}

}  // namespace ts
