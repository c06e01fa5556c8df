// The logarithm of a ratio of positive numbers, with relative accuracy where the ratio is near 1.
#pragma once

#include "math/polynomial.h"

namespace ts {

// 2 atanh(s) / s - 2, for |s| < 0.2005.
template <class T>
TS_INLINE T atanh_tail(const T& s) {
  const T v = s * s;
  if constexpr (kIsSingle<T>) {  // from tools/fit_coefficients.py
    return v * polynomial(v, 0.666667141, 0.399788019, 0.299627988);
  } else {
    return v * polynomial(v, 0.66666666666666664, 0.40000000000008084, 0.28571428567211698,
                          0.22222223059033037, 0.18181736789201603, 0.15388901197185679, 0.13209052444000552,
                          0.13614059585772762);
  }
}

// log(a / b) = k log 2 + 2 atanh(s), with s = (a - 2^k b) / (a + 2^k b) and |s| < 0.2005.
template <class T>
class LogRatio {
 public:
  // `gap` is a - b from a closed form. It is used where k = 0, and the subtraction would cancel.
  TS_INLINE LogRatio(const T& a, const T& b, const T& gap) {
    const Aligned<T> aligned = align(a, b);
    octaves_ = aligned.exponent;
    s_ = select(octaves_ == T(0), gap, a - aligned.scaled) / (a + aligned.scaled);
    tail_ = atanh_tail(s_);
  }

  TS_INLINE T value() const { return fma(octaves_, T(0.6931471805599453), fma(s_, tail_, s_ + s_)); }

  // log(1 + u) - u, given u = gap / b. Where k = 0, u = 2 s + s u cancels the leading term by hand.
  TS_INLINE T minus_linear(const T& u) const {
    return select(octaves_ == T(0), s_ * (tail_ - u), value() - u);
  }

 private:
  T octaves_, s_, tail_;  // 2 atanh(s) = 2 s + s tail
};

template <class T>
TS_INLINE T log_ratio(const T& a, const T& b, const T& gap) {
  return LogRatio<T>(a, b, gap).value();
}

template <class T>
TS_INLINE T log_ratio(const T& a, const T& b) {
  return log_ratio(a, b, a - b);
}

}  // namespace ts
