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

// An odd function of x, from its value at |x|. A zero keeps its sign.
template <class T>
TS_INLINE T with_sign_of(const T& x, const T& at_size) {
  return select(x < T(0), -at_size, select(x > T(0), at_size, x));
}

// e^x and what is left of it after the first terms of its series, each with relative accuracy.
template <class T>
class Exponential {
 public:
  TS_INLINE explicit Exponential(const T& x) : Exponential(x, exp(x)) {}
  // Near 0 it takes Taylor's series, up to the last term that the precision can see.
  TS_INLINE Exponential(const T& x, const T& power) : x_(x), power_(power), is_near_(magnitude(x) < T(0.3)) {
    if constexpr (kIsSingle<T>) {
      series_ = polynomial(x, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
    } else {
      series_ = polynomial(x, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                           1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
    }
  }

  TS_INLINE T value() const { return power_; }
  TS_INLINE T minus_one() const { return select(is_near_, fma(x_ * x_, series_, x_), power_ - T(1)); }
  // e^x - 1 - x
  TS_INLINE T minus_linear() const { return select(is_near_, x_ * x_ * series_, power_ - T(1) - x_); }
  // (e^x - 1) / x, which is smooth through 0.
  TS_INLINE T chord() const { return select(is_near_, fma(x_, series_, T(1)), (power_ - T(1)) / x_); }

 private:
  T x_, power_, series_;
  decltype(T() < T()) is_near_;
};

// e^x - 1, given e^x.
template <class T>
TS_INLINE T exp_minus_one(const T& x, const T& power) {
  return Exponential<T>(x, power).minus_one();
}

template <class T>
TS_INLINE T exp_minus_one(const T& x) {
  return exp_minus_one(x, exp(x));
}

}  // namespace ts
