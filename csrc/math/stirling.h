// Factorials in a form whose ratios do not cancel.
//
// With x' = x + c, Stirling's formula at x' and the recurrence down to x give, for every x >= 0,
//
//     x! = x'^x e^(-x) rest(x),    rest(x) = sqrt(x') e^S(x') / V(x),
//     V(x) = (1 - 1/x') ... (1 - (c-1)/x') e^c / sqrt(2 pi).
//
// In a ratio of factorials the e^(-x) cancel exactly, the powers group into logarithms of ratios whose
// gaps have closed forms, and the rests, which are of modest size, merge into one logarithm.
#pragma once

#include "math/log_ratio.h"

namespace ts {

// c above. A larger one would shorten the series, but lengthen V and cost digits.
template <class T>
constexpr int kShift = kIsSingle<T> ? 2 : 4;

// S(y) = f(1 / y^2) / y for y >= c. `v` is a number or an Interval. From tools/fit_coefficients.py.
template <class T, class Argument>
TS_INLINE auto stirling_series(const Argument& v) {
  if constexpr (kIsSingle<T>) {
    return polynomial(v, 0.0833333218, -0.00277628025, 0.000761539968, -0.000349723896);
  } else {
    return polynomial(v, 0.08333333333333331, -0.0027777777777176055, 0.00079365076762919375,
                      -0.00059523370859142224, 0.00084137414388151422, -0.0018988790775843355,
                      0.0058428302198165233, -0.018529842349409913, 0.036867391144705349);
  }
}

template <class T>
struct Factorial {
  T x, shifted, inverse;  // x, x', 1 / x'
  T series, product;      // S(x'), V(x)

  Factorial() = default;
  TS_INLINE explicit Factorial(const T& x) : x(x), shifted(x + T(kShift<T>)), inverse(T(1) / shifted) {
    series = inverse * stirling_series<T>(inverse * inverse);
    const T scale = T(kIsSingle<T> ? 2.9478068901215077 : 21.78151047992212);  // e^c / sqrt(2 pi)
    product = fma(-scale, inverse, scale);
    if constexpr (!kIsSingle<T>) product = product * fma(T(-2), inverse, T(1)) * fma(T(-3), inverse, T(1));
  }
};

// A product and quotient of rests and of plain positive numbers, for the price of one logarithm.
template <class T>
struct Rests {
  T exponent, above, below, radicand;  // stands for e^exponent sqrt(radicand) above / below

  TS_INLINE static Rests of(const Factorial<T>& f) { return {f.series, T(1), f.product, f.shifted}; }

  TS_INLINE Rests operator*(const Factorial<T>& f) const {
    return {exponent + f.series, above, below * f.product, radicand * f.shifted};
  }
  TS_INLINE Rests operator/(const Factorial<T>& f) const {
    return {exponent - f.series, above * f.product, below, radicand * f.inverse};
  }
  TS_INLINE Rests operator*(const T& factor) const { return {exponent, above * factor, below, radicand}; }
  TS_INLINE Rests operator/(const T& factor) const { return {exponent, above, below * factor, radicand}; }

  TS_INLINE T log() const { return exponent + log_ratio(above * sqrt(radicand), below); }
};

// A mass within rounding of 1 must not come out above it.
template <class T>
TS_INLINE T at_most_certain(T log_mass) {
  return select(log_mass > T(0), T(0), log_mass);
}

// log(z' / x'), given d = z - x.
template <class T>
TS_INLINE T log_shifted_ratio(const Factorial<T>& z, const Factorial<T>& x, const T& d) {
  return log_ratio(z.shifted, x.shifted, d);
}

}  // namespace ts
