// A number with its derivatives in K directions, for the series and fractions whose gradients have no closed
// form. Its value has the same bits for every K, and with K = 0 it costs what a plain number does.
#pragma once

#include "math/log_ratio.h"

namespace ts {

template <class T, int K>
struct Jet {
  using value_type = RealOf<T>;
  using Mask = decltype(T() < T());
  T value, slopes[K > 0 ? K : 1];

  Jet() = default;
  TS_INLINE explicit Jet(T constant) : value(constant) {
    for (T& slope : slopes) slope = T(0);
  }
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  TS_INLINE explicit Jet(Number constant) : Jet(T(double(constant))) {}

  // The argument that moves in one direction, or a constant if the jet lacks that direction.
  TS_INLINE static Jet variable(const T& value, int direction) {
    return of(value, [&](int i) { return T(double(i == direction)); });
  }
  template <class Slope>
  TS_INLINE static Jet of(const T& value, const Slope& slope) {
    Jet jet(value);
    for (int i = 0; i < K; ++i) jet.slopes[i] = slope(i);
    return jet;
  }
  TS_INLINE T operator[](int direction) const { return direction < K ? slopes[direction] : T(0); }

  // f of this number, given f and f' at its value.
  TS_INLINE Jet chain(const T& f, const T& derivative) const {
    return of(f, [&](int i) { return derivative * slopes[i]; });
  }

  TS_INLINE friend Jet operator-(const Jet& a) {
    return of(-a.value, [&](int i) { return -a.slopes[i]; });
  }
  TS_INLINE friend Jet operator+(const Jet& a, const Jet& b) {
    return of(a.value + b.value, [&](int i) { return a.slopes[i] + b.slopes[i]; });
  }
  TS_INLINE friend Jet operator-(const Jet& a, const Jet& b) {
    return of(a.value - b.value, [&](int i) { return a.slopes[i] - b.slopes[i]; });
  }
  TS_INLINE friend Jet operator*(const Jet& a, const Jet& b) {
    return of(a.value * b.value, [&](int i) { return fma(a.slopes[i], b.value, a.value * b.slopes[i]); });
  }
  TS_INLINE friend Jet operator/(const Jet& a, const Jet& b) {
    const T quotient = a.value / b.value, inverse = T(1) / b.value;
    return of(quotient, [&](int i) { return fma(-quotient, b.slopes[i], a.slopes[i]) * inverse; });
  }
  TS_INLINE friend Jet fma(const Jet& a, const Jet& b, const Jet& c) {
    return of(fma(a.value, b.value, c.value),
              [&](int i) { return fma(a.slopes[i], b.value, fma(a.value, b.slopes[i], c.slopes[i])); });
  }

  // With a constant on the right, which spares the arithmetic on its zero slopes.
  TS_INLINE friend Jet operator+(const Jet& a, const T& b) {
    return of(a.value + b, [&](int i) { return a.slopes[i]; });
  }
  TS_INLINE friend Jet operator*(const Jet& a, const T& b) { return a.chain(a.value * b, b); }
  TS_INLINE friend Jet fma(const Jet& a, const T& b, const Jet& c) {
    return of(fma(a.value, b, c.value), [&](int i) { return fma(a.slopes[i], b, c.slopes[i]); });
  }

  TS_INLINE friend Jet reciprocal(const Jet& a) {
    const T inverse = T(1) / a.value;
    return a.chain(inverse, -(inverse * inverse));
  }
  TS_INLINE friend Jet exp(const Jet& a) {
    const T power = exp(a.value);
    return a.chain(power, power);
  }
  TS_INLINE friend Jet log(const Jet& a) { return a.chain(log_ratio(a.value, T(1)), T(1) / a.value); }

  TS_INLINE friend Mask operator==(const Jet& a, const Jet& b) { return a.value == b.value; }
  TS_INLINE friend Jet select(const Mask& mask, const Jet& a, const Jet& b) {
    return of(select(mask, a.value, b.value), [&](int i) { return select(mask, a.slopes[i], b.slopes[i]); });
  }

  TS_INLINE friend Aligned<Jet> align(const Jet& numerator, const Jet& denominator) {
    const Aligned<T> aligned = align(numerator.value, denominator.value);
    return {Jet(aligned.exponent), denominator.chain(aligned.scaled, aligned.scaled / denominator.value)};
  }
};

}  // namespace ts
