// tanh, sech and log cosh from one exponential, each with relative accuracy at any argument.
#pragma once

#include "math/dual.h"
#include "math/log_ratio.h"
#include "math/powers.h"

namespace ts {

// With e = exp(-|x|) and u = 1 - e, cosh x = (1 + e^2) / (2 e), whose numerator exceeds its denominator by
// u^2. So only u could cancel, and it comes with the exponential.
template <class T>
class Hyperbolic {
 public:
  TS_INLINE explicit Hyperbolic(const T& x) : x_(x), size_(magnitude(x)) {
    const T last = T(-kLowestLog<T>);
    const Powers<T> e = powers<false>(-smaller(size_, last));
    e_ = select(size_ > last, T(0), e.value), u_ = -e.minus_one, sum_ = fma(e_, e_, T(1));
  }

  TS_INLINE T tanh() const {
    return with_sign_of(x_, select(size_ < T(0.5), u_ * (T(2) - u_), fma(-e_, e_, T(1))) / sum_);
  }

  TS_INLINE T sech() const { return (e_ + e_) / sum_; }

  // From |x| = 20 on, e^2 is below the rounding, and e itself is about to underflow.
  TS_INLINE T log_cosh() const {
    return select(size_ < T(20), log_ratio(sum_, e_ + e_, u_ * u_), size_ - T(0.6931471805599453));
  }

 private:
  T x_, size_, e_, sum_, u_;
};

// The derivatives are products of the same three. Those of the formulas above would cancel near 0.
template <class T>
class Hyperbolic<Dual<T>> {
 public:
  TS_INLINE explicit Hyperbolic(const Dual<T>& x) : at_(x.value), direction_(x.tangent) {}

  TS_INLINE Dual<T> tanh() const { return {at_.tanh(), direction_ * at_.sech() * at_.sech()}; }
  TS_INLINE Dual<T> sech() const { return {at_.sech(), -direction_ * at_.sech() * at_.tanh()}; }
  TS_INLINE Dual<T> log_cosh() const { return {at_.log_cosh(), direction_ * at_.tanh()}; }

 private:
  Hyperbolic<T> at_;
  T direction_;
};

}  // namespace ts
