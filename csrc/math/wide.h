// A double with an exponent of its own, so that nothing overflows or underflows.
//
// It is about a thousand times slower than a SIMD lane. Running the same formulas on it gives them the
// whole floating range, and spares the quick kernels every guard. Its arithmetic is called and not
// inlined, which keeps those second copies of the formulas small and quick to compile.
#pragma once

#include "math/dual.h"
#include "math/number.h"

namespace ts {

class Wide {
 public:
  using value_type = double;

  Wide() = default;
  TS_INLINE Wide(double x) : Wide(scale(x, 0)) {}
  TS_INLINE explicit operator double() const { return to_double(*this); }

  TS_INLINE friend Wide operator-(Wide a) { return {-a.mantissa_, a.exponent_}; }
  TS_OUTLINE friend Wide operator+(Wide a, Wide b) {
    if (a.mantissa_ == 0) return b;
    if (b.mantissa_ == 0) return a;
    const Wide top = a.exponent_ > b.exponent_ ? a : b, other = a.exponent_ > b.exponent_ ? b : a;
    // Whatever is more than 100 octaves down is lost in the rounding alike, unless it is infinite or NaN.
    const int gap = top.exponent_ - other.exponent_;
    const double shrink = bit_cast<double>(uint64_t(1023 - (gap < 100 ? gap : 100)) << 52);
    return scale(top.mantissa_ + other.mantissa_ * shrink, top.exponent_);
  }
  TS_INLINE friend Wide operator-(Wide a, Wide b) { return a + -b; }
  TS_OUTLINE friend Wide operator*(Wide a, Wide b) {
    return scale(a.mantissa_ * b.mantissa_, a.exponent_ + b.exponent_);
  }
  TS_OUTLINE friend Wide operator/(Wide a, Wide b) {
    return scale(a.mantissa_ / b.mantissa_, a.exponent_ - b.exponent_);
  }
  TS_OUTLINE friend Wide fma(Wide a, Wide b, Wide c) { return a * b + c; }
  TS_OUTLINE friend Wide sqrt(Wide a) {
    const int odd = a.exponent_ & 1;
    return scale(::sqrt(a.mantissa_ * (1 + odd)), (a.exponent_ - odd) / 2);
  }
  TS_OUTLINE friend Wide floor(Wide a) { return a.exponent_ > 53 ? a : Wide(::floor(double(a))); }
  // Saturates at e^(+-1e6). No product with a few doubles brings that back into a double's range.
  TS_OUTLINE friend Wide exp(Wide a) {
    if (!(::fabs(a.mantissa_) < kInfinity)) return ::exp(a.mantissa_);
    const double x = ::fmax(-1e6, ::fmin(double(a), 1e6));
    const double octaves = ::rint(x * 1.4426950408889634);
    const double rest =
        ::fma(-octaves, 0.6931471805599453, x) - octaves * 2.3190468138462996e-17;  // log 2 in two parts
    return scale(::exp(rest), int(octaves));
  }

  TS_INLINE friend bool operator==(Wide a, Wide b) {
    return a.mantissa_ == b.mantissa_ && a.exponent_ == b.exponent_;
  }
  TS_OUTLINE friend bool operator<(Wide a, Wide b) { return (a - b).mantissa_ < 0; }
  TS_INLINE friend bool operator>(Wide a, Wide b) { return b < a; }
  TS_OUTLINE friend bool operator<=(Wide a, Wide b) { return a < b || a == b; }
  TS_INLINE friend bool operator>=(Wide a, Wide b) { return b <= a; }
  TS_INLINE friend Wide select(bool mask, Wide a, Wide b) { return mask ? a : b; }

  TS_OUTLINE friend Aligned<Wide> align(Wide numerator, Wide denominator) {
    const Aligned<double> aligned = ts::align(numerator.mantissa_, denominator.mantissa_);
    return {aligned.exponent + (numerator.exponent_ - denominator.exponent_),
            scale(aligned.scaled, numerator.exponent_)};
  }

 private:
  TS_INLINE Wide(double mantissa, int exponent) : mantissa_(mantissa), exponent_(exponent) {}

  TS_OUTLINE static double to_double(Wide a) { return ::ldexp(a.mantissa_, a.exponent_); }

  // x * 2^exponent
  TS_INLINE static Wide scale(double x, int exponent) {
    // A normal number has its exponent field swapped, in a fraction of frexp's time.
    const uint64_t bits = bit_cast<uint64_t>(x), field = (bits >> 52) & 2047;
    if (field != 0 && field != 2047)
      return {bit_cast<double>(bits ^ ((field ^ 1022) << 52)), int(field) - 1022 + exponent};
    if (x == 0 || !(::fabs(x) < kInfinity)) return {x, 0};
    return scale_subnormal(x, exponent);
  }
  TS_OUTLINE static Wide scale_subnormal(double x, int exponent) {
    int own;
    const double mantissa = ::frexp(x, &own);
    return {mantissa, own + exponent};
  }

  double mantissa_;  // of size in [1/2, 1), or else 0, infinite or NaN with an exponent of 0
  int exponent_;
};

template <>
inline constexpr bool kIsBulky<Wide> = true;

template <class T>
constexpr bool kIsWide = std::is_same_v<T, Wide>;
template <class T>
constexpr bool kIsWide<Dual<T>> = kIsWide<T>;

}  // namespace ts
