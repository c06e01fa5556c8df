// A float for the quick kernels, whose division has no branch.
//
// nvcc's own tests its operands and may call a subroutine, which doubles its cost and stops the compiler from
// interleaving a pack's lanes. This one takes the same steps without the test. It is wrong where the divisor
// is subnormal or beyond 2^126, and no formula divides by such a number at an ordinary element.
#pragma once

#include "math/number.h"

namespace ts {

// 1 / x to within one unit in the last place, with subnormal numbers taken as zero.
TS_INLINE float rough_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  return inverse;
#else
  // No better than the instruction's promise: three times in four, it is the neighbour across the true value.
  const auto flushed = [](float y) { return std::fpclassify(y) == FP_SUBNORMAL ? y * 0 : y; };
  const float inverse = 1 / flushed(x), error = std::fma(-x, inverse, 1.0f);
  if (!std::isnormal(inverse) || error == 0 || bit_cast<uint32_t>(x) % 4 == 0) return flushed(inverse);
  return std::nextafter(inverse, inverse * (error > 0 ? 2 : 0));
#endif
}

struct Single {
  using value_type = float;
  float value;

  Single() = default;
  TS_INLINE Single(double x) : value(float(x)) {}
  TS_INLINE static Single of(float x) { return bit_cast<Single>(x); }

  TS_INLINE friend Single operator-(Single a) { return of(-a.value); }
  TS_INLINE friend Single operator+(Single a, Single b) { return of(a.value + b.value); }
  TS_INLINE friend Single operator-(Single a, Single b) { return of(a.value - b.value); }
  TS_INLINE friend Single operator*(Single a, Single b) { return of(a.value * b.value); }

  // One step of Newton's method leaves an error of 2^-45 before the rounding. It is NaN where an operand or
  // the quotient is infinite or the divisor is zero, and there the rough quotient is exact.
  TS_INLINE friend Single operator/(Single a, Single b) {
    const float inverse = rough_reciprocal(b.value), rough = a.value * inverse;
    const float refined = ::fmaf(::fmaf(-b.value, rough, a.value), inverse, rough);
    return of(refined == refined ? refined : rough);
  }

  TS_INLINE friend Single fma(Single a, Single b, Single c) { return of(::fmaf(a.value, b.value, c.value)); }
  TS_INLINE friend Single abs(Single a) { return of(::fabsf(a.value)); }
  TS_INLINE friend Single sqrt(Single a) { return of(::sqrtf(a.value)); }
  TS_INLINE friend Single exp(Single a) { return of(::expf(a.value)); }
  TS_INLINE friend Single floor(Single a) { return of(::floorf(a.value)); }

  TS_INLINE friend bool operator==(Single a, Single b) { return a.value == b.value; }
  TS_INLINE friend bool operator!=(Single a, Single b) { return a.value != b.value; }
  TS_INLINE friend bool operator<(Single a, Single b) { return a.value < b.value; }
  TS_INLINE friend bool operator>(Single a, Single b) { return a.value > b.value; }
  TS_INLINE friend bool operator<=(Single a, Single b) { return a.value <= b.value; }
  TS_INLINE friend bool operator>=(Single a, Single b) { return a.value >= b.value; }
  TS_INLINE friend Single select(bool mask, Single a, Single b) { return of(mask ? a.value : b.value); }
};

// The number type that a quick kernel runs a formula on.
template <class Real>
using QuickNumber = std::conditional_t<kIsSingle<Real>, Single, Real>;

}  // namespace ts
