// A number with its derivative in one direction. Running a gradient formula on it gives a Hessian column.
#pragma once

#include "math/number.h"

namespace ts {

// Whether T's operations are calls or long. Then each of its dual's is one call.
template <class T>
constexpr bool kIsBulky = false;

template <class T>
struct Dual {
  using value_type = RealOf<T>;
  using Mask = decltype(T() < T());
  T value, tangent;

  Dual() = default;
  TS_INLINE Dual(double constant) : value(value_type(constant)), tangent(value_type(0)) {}
  TS_INLINE Dual(const T& value, const T& tangent) : value(value), tangent(tangent) {}

  TS_INLINE friend Dual operator-(const Dual& a) { return {-a.value, -a.tangent}; }
  TS_INLINE friend Dual operator+(const Dual& a, const Dual& b) { return apply<Sum>(a, b); }
  TS_INLINE friend Dual operator-(const Dual& a, const Dual& b) { return apply<Difference>(a, b); }
  TS_INLINE friend Dual operator*(const Dual& a, const Dual& b) { return apply<Product>(a, b); }
  TS_INLINE friend Dual operator/(const Dual& a, const Dual& b) { return apply<Quotient>(a, b); }
  TS_INLINE void operator+=(const Dual& other) { *this = *this + other; }
  TS_INLINE void operator-=(const Dual& other) { *this = *this - other; }
  TS_INLINE void operator*=(const Dual& other) { *this = *this * other; }
  TS_INLINE friend Dual fma(const Dual& a, const Dual& b, const Dual& c) {
    return apply<MultiplyAdd>(a, b, c);
  }
  TS_INLINE friend Dual sqrt(const Dual& a) {
    const T root = sqrt(a.value);
    return {root, a.tangent / (root + root)};
  }
  TS_INLINE friend Dual exp(const Dual& a) {
    const T power = exp(a.value);
    return {power, power * a.tangent};
  }
  TS_INLINE friend Dual floor(const Dual& a) { return {floor(a.value), T(0)}; }

  TS_INLINE friend Mask operator<(const Dual& a, const Dual& b) { return a.value < b.value; }
  TS_INLINE friend Mask operator>(const Dual& a, const Dual& b) { return a.value > b.value; }
  TS_INLINE friend Mask operator<=(const Dual& a, const Dual& b) { return a.value <= b.value; }
  TS_INLINE friend Mask operator>=(const Dual& a, const Dual& b) { return a.value >= b.value; }
  TS_INLINE friend Mask operator==(const Dual& a, const Dual& b) { return a.value == b.value; }
  TS_INLINE friend Dual select(const Mask& mask, const Dual& a, const Dual& b) {
    return {select(mask, a.value, b.value), select(mask, a.tangent, b.tangent)};
  }

  TS_INLINE friend Aligned<Dual> align(const Dual& numerator, const Dual& denominator) {
    const Aligned<T> aligned = align(numerator.value, denominator.value);
    return {{aligned.exponent, T(0)},
            {aligned.scaled, denominator.tangent * (aligned.scaled / denominator.value)}};
  }

 private:
  struct Sum {
    TS_INLINE static Dual of(const Dual& a, const Dual& b) {
      return {a.value + b.value, a.tangent + b.tangent};
    }
  };
  struct Difference {
    TS_INLINE static Dual of(const Dual& a, const Dual& b) {
      return {a.value - b.value, a.tangent - b.tangent};
    }
  };
  struct Product {
    TS_INLINE static Dual of(const Dual& a, const Dual& b) {
      return {a.value * b.value, fma(a.tangent, b.value, a.value * b.tangent)};
    }
  };
  struct Quotient {
    TS_INLINE static Dual of(const Dual& a, const Dual& b) {
      const T quotient = a.value / b.value;
      return {quotient, fma(-quotient, b.tangent, a.tangent) / b.value};
    }
  };
  struct MultiplyAdd {
    TS_INLINE static Dual of(const Dual& a, const Dual& b, const Dual& c) {
      return {fma(a.value, b.value, c.value), fma(a.tangent, b.value, fma(a.value, b.tangent, c.tangent))};
    }
  };

  template <class Rule, class... Operands>
  TS_INLINE static Dual apply(const Operands&... operands) {
    if constexpr (kIsBulky<T>) {
      return call<Rule>(operands...);
    } else {
      return Rule::of(operands...);
    }
  }
  template <class Rule, class... Operands>
  TS_OUTLINE static Dual call(Operands... operands) {
    return Rule::of(operands...);
  }
};

template <class T>
constexpr bool kIsBulky<Dual<T>> = true;

template <class T>
constexpr bool kIsDual = false;
template <class T>
constexpr bool kIsDual<Dual<T>> = true;

template <class T>
TS_INLINE T value_of(const T& x) {
  return x;
}
template <class T>
TS_INLINE T value_of(const Dual<T>& x) {
  return x.value;
}

}  // namespace ts
