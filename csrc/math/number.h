// The arithmetic that formulas may use, for plain floats and doubles.
//
// A formula is a template on a number type T: a scalar, a SIMD pack, a Dual or a Wide. Each has
// + - * /, comparisons that give a mask, and the functions below. Masks combine with && || !, and a
// formula branches with select() and any(). Constants other than small integers are written T(0.5).
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/platform.h"

namespace ts {

template <class T, class = void>
struct RealOfImpl {
  using type = T;
};
template <class T>
struct RealOfImpl<T, std::void_t<typename T::value_type>> {
  using type = typename T::value_type;
};

// float or double: the precision of a number type.
template <class T>
using RealOf = typename RealOfImpl<T>::type;

template <class T>
constexpr bool kIsSingle = std::is_same_v<RealOf<T>, float>;

template <class T>
using IfScalar = std::enable_if_t<std::is_floating_point_v<T>, T>;

constexpr double kInfinity = INFINITY;
constexpr double kNaN = NAN;

using std::abs;
using std::exp;
using std::floor;
using std::fma;
using std::sqrt;

TS_INLINE bool any(bool mask) { return mask; }
TS_INLINE bool all(bool mask) { return mask; }

template <class T>
TS_INLINE IfScalar<T> select(bool mask, T if_true, T if_false) {
  return mask ? if_true : if_false;
}

// The unsigned integer with the bits of a number, and back.
template <class T, class = void>
struct Bits {
  using Integer = std::conditional_t<kIsSingle<T>, uint32_t, uint64_t>;
  static constexpr bool kConvertsQuickly = false;  // from a signed integer of its own width
  TS_INLINE static Integer of(T x) { return bit_cast<Integer>(x); }
  TS_INLINE static T number(Integer bits) { return bit_cast<T>(bits); }
};

// x - k log 2 for an integer k. The constant comes in two parts, the first so short that its product is
// exact.
template <class T>
TS_INLINE T less_octaves(const T& x, const T& k) {
  using Real = RealOf<T>;
  return fma(k, T(Real(kIsSingle<T> ? 2.12194440e-4 : -1.9082149292705877e-10)),
             fma(k, T(Real(kIsSingle<T> ? -0.693359375 : -0.6931471803691238)), x));
}

template <class T>
struct Aligned {
  T exponent;  // an integer k
  T scaled;    // denominator * 2^k, within a factor of 1.5 of the numerator
};

// For positive normal numbers. The difference of two bit patterns is log2 of the ratio in fixed point,
// to within 0.086, so the ratio is never formed and cannot overflow.
template <class T>
TS_INLINE Aligned<T> align(const T& numerator, const T& denominator) {
  using Real = RealOf<T>;
  using Word = typename Bits<Real>::Integer;
  constexpr int kMantissa = kIsSingle<T> ? 23 : 52;
  [[maybe_unused]] constexpr Word kUnit = Word(1) << kMantissa, kSign = Word(1) << (8 * sizeof(Word) - 1);
  const auto below = Bits<T>::of(denominator);
  const auto octaves = (Bits<T>::of(numerator) - below + Word(kUnit / 2)) & Word(~(kUnit - 1));
  const T scaled = Bits<T>::number(below + octaves);
  if constexpr (Bits<T>::kConvertsQuickly) {
    return {Bits<T>::shifted_down(octaves, kMantissa), scaled};
  } else {  // k + bias as the low mantissa bits of 2^kMantissa
    const T biased = Bits<T>::number(((octaves ^ kSign) >> kMantissa) | Bits<Real>::of(Real(kUnit)));
    return {biased - T(Real(kUnit + (kSign >> kMantissa))), scaled};
  }
}

}  // namespace ts
