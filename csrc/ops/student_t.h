// Student's t, in one dimension and in several. An infinite nu is the normal limit.
#pragma once

#include "core/op.h"
#include "math/student_t.h"

namespace ts::student_t {

struct Lpdf : Op<0, 4, 0b0010> {
  static constexpr const char* kName = "student_t_lpdf";
  static constexpr bool kRunsOnPairs = true;

  TS_INLINE static Domain domain(double y, double nu, double mu, double sigma) {
    return domain_of(!is_nan(y) && nu > 0 && abs(mu) < kInfinity && is_positive(sigma), abs(y) < kInfinity);
  }

  template <class T>
  TS_INLINE static auto ordinary(T y, T nu, T mu, T sigma) {
    return abs(y - mu) <= sigma * T(kIsSingle<T> ? 0x1p30 : 0x1p150) && is_moderate_or_infinite(nu) &&
           is_moderate(sigma);
  }

  template <class T>
  TS_INLINE static StudentPeak<T> terms(T, T nu, T, T) {
    return {nu, T(0.5)};
  }

  template <class T>
  TS_INLINE static T eval(T y, T nu, T mu, T sigma, const StudentPeak<T>& peak, Partials<T, 4>& d) {
    const T inverse_sigma = T(1) / sigma, r = (y - mu) * inverse_sigma;
    const StudentDensity<T> density(r * r, nu, T(0.5), peak);
    d[2] = density.pull * r * inverse_sigma, d[0] = -d[2];
    d[1] = density.partial_nu;
    d[3] = density.nearness * fma(r, r, T(-1)) * inverse_sigma;
    return density.log_density - log_ratio(sigma, T(1));
  }
};

// From the dimension p, the squared Mahalanobis distance in a unit that keeps it in range, and the log
// determinant of the scale's Cholesky factor.
struct RadialLpdf : Op<2, 3, 0b10001> {
  static constexpr const char* kName = "student_t_radial_lpdf";
  static constexpr bool kRunsOnPairs = true;

  TS_INLINE static Domain domain(double p, double unit, double squared, double log_scale, double nu) {
    return domain_of(is_nonnegative(p) && unit > 0 && squared >= 0 && abs(log_scale) < kInfinity && nu > 0,
                     squared < kInfinity && unit < kInfinity);
  }

  template <class T>
  TS_INLINE static auto ordinary(T p, T unit, T squared, T log_scale, T nu) {
    return is_moderate_count(p) && is_moderate(unit) && squared >= T(0) &&
           squared * unit * unit <= T(kIsSingle<T> ? 0x1p60 : 0x1p300) && abs(log_scale) < T(kInfinity) &&
           is_moderate_or_infinite(nu);
  }

  template <class T>
  TS_INLINE static StudentPeak<T> terms(T p, T, T, T, T nu) {
    return {nu, T(0.5) * p};
  }

  template <class T>
  TS_INLINE static T eval(T p, T unit, T squared, T log_scale, T nu, const StudentPeak<T>& peak,
                          Partials<T, 3>& d) {
    const StudentDensity<T> density(squared * unit * unit, nu, T(0.5) * p, peak);
    d[0] = T(-0.5) * density.pull * unit * unit, d[1] = T(-1), d[2] = density.partial_nu;
    return density.log_density - log_scale;
  }
};

using Family = OpList<Lpdf, RadialLpdf>;

}  // namespace ts::student_t
