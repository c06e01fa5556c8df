// e^x, e^x - 1 and e^x - 1 - x from one short polynomial, each with relative accuracy.
#pragma once

#include "math/elementary.h"
#include "math/stage.h"

namespace ts {

// e^r = 1 + r + r^2 (even + r odd) for |r| <= log(2) / 2. From tools/fit_coefficients.py.
template <class T>
struct ExpTail {
  T even, odd;

  TS_INLINE explicit ExpTail(const T& r_squared) {
    if constexpr (kIsSingle<T>) {
      even = polynomial(r_squared, 0.500000001, 0.0416664649, 0.00139336479);
      odd = polynomial(r_squared, 0.166666667, 0.00833331093, 0.000198909885);
    } else {
      even = polynomial(r_squared, 0.5000000000000001, 0.041666666666624136, 0.0013888888917209671,
                        2.4801521302241083e-5, 2.7620085455018416e-7);
      odd = polynomial(r_squared, 0.16666666666666667, 0.0083333333333300625, 0.00019841269863050506,
                       2.7557268464831626e-6, 2.5100383195867021e-8);
    }
  }

  TS_INLINE T at(const T& r) const { return fma(odd, r, even); }
};

template <class T>
struct Powers {
  T value, minus_one, minus_linear;
};

// About the log of the least normal number.
template <class T>
constexpr double kLowestLog = kIsSingle<T> ? -87.3365 : -708.4;

// For x < 700, and in a float x < 88. With MayUnderflow the power stops at e^-700, in a float e^-87, which to
// quadrature is as good as 0. Without it, x must be at least kLowestLog.
template <bool MayUnderflow = true, class T>
TS_INLINE Powers<T> powers(const T& x) {
  if constexpr (kIsDual<T>) {
    const auto at = powers<MayUnderflow>(x.value);
    const auto slope = at.value * x.tangent;
    return {{at.value, slope}, {at.minus_one, slope}, {at.minus_linear, at.minus_one * x.tangent}};
  } else if constexpr (kIsWide<T>) {
    return compiled_once<T>([&]() -> Powers<T> {
      const Exponential<T> e(x);
      return {e.value(), e.minus_one(), e.minus_linear()};
    });
  } else {
    // x = n log 2 + r. The shift rounds n, and leaves its biased exponent in the lowest bits.
    constexpr bool kSingle = kIsSingle<T>;
    constexpr double kShifter = kSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
    const T bounded = MayUnderflow ? larger(x, T(kSingle ? -87 : -700)) : x,
            shifted = fma(bounded, T(1.4426950408889634), T(kShifter));
    const T n = shifted - T(kShifter), octaves = Bits<T>::number(Bits<T>::of(shifted) << (kSingle ? 23 : 52));
    const T r = less_octaves(bounded, n), square = r * r;
    const T tail = ExpTail<T>(square).at(r), rest = fma(square, tail, r),
            minus_one = fma(octaves, rest, octaves - T(1));
    return {fma(octaves, rest, octaves), minus_one, select(n == T(0), square * tail, minus_one - x)};
  }
}

}  // namespace ts
