// Two packs as one number. A formula that is one long chain leaves the processor waiting on each step, and
// running it on a pair fills the gaps.
#pragma once

#include "cpu/simd.h"

namespace ts {

template <class Real>
struct MaskPair {
  typename Pack<Real>::batch_bool_type low, high;

  TS_INLINE uint64_t mask() const { return low.mask() | high.mask() << Pack<Real>::size; }
  TS_INLINE friend MaskPair operator&&(const MaskPair& a, const MaskPair& b) {
    return {a.low && b.low, a.high && b.high};
  }
  TS_INLINE friend MaskPair operator&(const MaskPair& a, const MaskPair& b) { return a && b; }
  TS_INLINE friend MaskPair operator||(const MaskPair& a, const MaskPair& b) {
    return {a.low || b.low, a.high || b.high};
  }
  TS_INLINE friend MaskPair operator!(const MaskPair& a) { return {!a.low, !a.high}; }
  TS_INLINE friend bool any(const MaskPair& a) { return any(a.low || a.high); }
  TS_INLINE friend bool all(const MaskPair& a) { return all(a.low && a.high); }
};

template <class Real>
struct PackPair {
  using value_type = Real;
  using Pair = PackPair;
  using Mask = MaskPair<Real>;
  static constexpr int size = 2 * Pack<Real>::size;
  Pack<Real> low, high;

  PackPair() = default;
  TS_INLINE PackPair(double constant) : low(Real(constant)), high(Real(constant)) {}
  TS_INLINE PackPair(const Pack<Real>& low, const Pack<Real>& high) : low(low), high(high) {}

  TS_INLINE friend Pair operator-(const Pair& a) { return {-a.low, -a.high}; }
  TS_INLINE friend Pair operator+(const Pair& a, const Pair& b) { return {a.low + b.low, a.high + b.high}; }
  TS_INLINE friend Pair operator-(const Pair& a, const Pair& b) { return {a.low - b.low, a.high - b.high}; }
  TS_INLINE friend Pair operator*(const Pair& a, const Pair& b) { return {a.low * b.low, a.high * b.high}; }
  TS_INLINE friend Pair operator/(const Pair& a, const Pair& b) { return {a.low / b.low, a.high / b.high}; }
  TS_INLINE void operator+=(const Pair& other) { *this = *this + other; }
  TS_INLINE void operator-=(const Pair& other) { *this = *this - other; }
  TS_INLINE void operator*=(const Pair& other) { *this = *this * other; }
  TS_INLINE friend Pair fma(const Pair& a, const Pair& b, const Pair& c) {
    return {fma(a.low, b.low, c.low), fma(a.high, b.high, c.high)};
  }
  TS_INLINE friend Pair abs(const Pair& a) { return {abs(a.low), abs(a.high)}; }
  TS_INLINE friend Pair sqrt(const Pair& a) { return {sqrt(a.low), sqrt(a.high)}; }
  TS_INLINE friend Pair exp(const Pair& a) { return {exp(a.low), exp(a.high)}; }

  TS_INLINE friend Mask operator<(const Pair& a, const Pair& b) { return {a.low < b.low, a.high < b.high}; }
  TS_INLINE friend Mask operator<=(const Pair& a, const Pair& b) {
    return {a.low <= b.low, a.high <= b.high};
  }
  TS_INLINE friend Mask operator==(const Pair& a, const Pair& b) {
    return {a.low == b.low, a.high == b.high};
  }
  TS_INLINE friend Mask operator>(const Pair& a, const Pair& b) { return b < a; }
  TS_INLINE friend Mask operator>=(const Pair& a, const Pair& b) { return b <= a; }
  TS_INLINE friend Pair select(const Mask& mask, const Pair& a, const Pair& b) {
    return {select(mask.low, a.low, b.low), select(mask.high, a.high, b.high)};
  }

  TS_INLINE friend Aligned<Pair> align(const Pair& numerator, const Pair& denominator) {
    const auto low = ts::align(numerator.low, denominator.low),
               high = ts::align(numerator.high, denominator.high);
    return {{low.exponent, high.exponent}, {low.scaled, high.scaled}};
  }
};

template <class Real>
struct Bits<PackPair<Real>> {
  struct Words {
    Pack<typename Bits<Real>::Integer> low, high;
    TS_INLINE Words operator<<(int shift) const { return {low << shift, high << shift}; }
  };
  using Half = Bits<Pack<Real>>;
  TS_INLINE static Words of(const PackPair<Real>& x) { return {Half::of(x.low), Half::of(x.high)}; }
  TS_INLINE static PackPair<Real> number(const Words& x) {
    return {Half::number(x.low), Half::number(x.high)};
  }
};

// Reads and writes a pack or a pair at `start` in an array of `length`. A pair at the end may be one pack
// twice.
template <class T, class Real = RealOf<T>>
class Lanes {
  static constexpr int kWidth = Pack<Real>::size;

 public:
  TS_INLINE Lanes(int start, int length)
      : start_(start), second_(start + (start + kWidth < length ? kWidth : 0)) {}

  TS_INLINE T load(const Real* array) const {
    if constexpr (T::size == kWidth) {
      return T::load_unaligned(array + start_);
    } else {
      return {Pack<Real>::load_unaligned(array + start_), Pack<Real>::load_unaligned(array + second_)};
    }
  }

  TS_INLINE void store(const T& value, Real* array) const {
    if constexpr (T::size == kWidth) {
      value.store_unaligned(array + start_);
    } else {
      // The low one goes last: at the end, the high one may have met the terms of a longer tile.
      value.high.store_unaligned(array + second_), value.low.store_unaligned(array + start_);
    }
  }

  template <class Visitor>
  TS_INLINE void for_each_pack(const Real* array, const Visitor& visitor) const {
    for (int i = 0; i < int(T::size); i += kWidth) visitor(array + start_ + i);
  }

 private:
  int start_, second_;
};

}  // namespace ts
