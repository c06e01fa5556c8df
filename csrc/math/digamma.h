// The digamma function and its differences, from the recurrence up to x' = x + c and the series there:
//
//     psi(x) = log x' - 1 / (2 x') - f(1 / x'^2) / x'^2 - sum over 0 <= j < c of 1 / (x + j).
#pragma once

#include "math/dual.h"
#include "math/stirling.h"

namespace ts {

// f above. `v` is a number or an Interval. From tools/fit_coefficients.py.
template <class T, class Argument>
TS_INLINE auto digamma_series(const Argument& v) {
  if constexpr (kIsSingle<T>) {
    return polynomial(v, 0.0833333245, -0.00833155072, 0.00390718954, -0.00336920291, 0.00240510808);
  } else {
    return polynomial(v, 0.083333333333333298, -0.0083333333332201801, 0.0039682539076816415,
                      -0.0041666539328954101, 0.0075743763145024562, -0.021004729764303444,
                      0.079785858937978048, -0.34875835555693052, 1.317667749896685, -2.7632461441771197);
  }
}

// The sum over 0 < j < c of 1 / term(j), with one division.
template <class T, class Term>
TS_INLINE T sum_of_reciprocals(const Term& term) {
  if constexpr (kIsSingle<T>) {
    return T(1) / term(1);
  } else {
    const T first = term(1), second = term(2), third = term(3), pair = first * second;
    return fma(first + second, third, pair) / (pair * third);
  }
}

// log x' - psi(x + 1)
template <class T>
TS_INLINE T digamma1p_shortfall(const Factorial<T>& x) {
  const T series = x.inverse * fma(x.inverse, digamma_series<T>(x.inverse * x.inverse), T(0.5));
  const T steps = sum_of_reciprocals<T>([&](int j) { return x.x + T(j); });
  return series + steps;
}

template <class T>
TS_INLINE T digamma(const Factorial<T>& x) {
  return log_ratio(x.shifted, T(1)) - digamma1p_shortfall(x) - T(1) / x.x;
}

// K in psi(z + 1) - psi(x + 1) = log(z' / x') + (z - x) K, for x, z >= 0. Its terms are all positive.
template <class T>
TS_INLINE T digamma1p_slope(const Factorial<T>& x, const Factorial<T>& z) {
  const Interval<T> v{x.inverse * x.inverse, z.inverse * z.inverse};
  const Chord<T> f = digamma_series<T>(v);
  const T series = fma(x.inverse + z.inverse, fma(f.slope, v.to, f.start), T(0.5));
  const T steps = sum_of_reciprocals<T>([&](int j) { return (x.x + T(j)) * (z.x + T(j)); });
  return fma(x.inverse * z.inverse, series, steps);
}

// 1 / x - 1 / z, given d = z - x.
template <class T>
TS_INLINE T reciprocal_gap(const T& x, const T& z, const T& d) {
  return d / (x * z);
}

// The quotient rule would lose the derivative in d, which is 1 / z^2, where x is far below z.
template <class T>
TS_INLINE Dual<T> reciprocal_gap(const Dual<T>& x, const Dual<T>& z, const Dual<T>& d) {
  const T gap = reciprocal_gap(x.value, z.value, d.value), inverse = T(1) / z.value;
  return {gap, d.tangent * inverse * inverse - x.tangent * gap * (T(1) / x.value + inverse)};
}

// psi(z) - psi(x) - log(z' / x'), for x > 0 and d = z - x >= 0.
template <class T>
TS_INLINE T digamma_rest(const Factorial<T>& x, const Factorial<T>& z, const T& d) {
  return fma(d, digamma1p_slope(x, z), reciprocal_gap(x.x, z.x, d));
}

template <class T>
TS_INLINE T digamma_diff(const Factorial<T>& x, const Factorial<T>& z, const T& d) {
  return digamma_rest(x, z, d) + log_shifted_ratio(z, x, d);
}

template <class T>
TS_INLINE T trigamma(const Factorial<T>& x) {
  return x.inverse + digamma1p_slope(x, x) + T(1) / (x.x * x.x);
}

}  // namespace ts
