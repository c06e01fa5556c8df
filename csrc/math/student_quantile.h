// The s >= 0 beyond which Student's t has the mass q <= 1/2.
#pragma once

#include "math/elementary.h"
#include "math/student_t.h"

namespace ts {

// log P(X > s), and the density over P(X > s).
template <class T>
struct Survival {
  T log, hazard;
};

// Two upper bounds: 2 P(X > s) <= (1 + s^2 / nu)^(-nu / 2), and P(0 < X < s) >= s density(s).
template <class T>
TS_INLINE T student_quantile_bound(const T& q, const T& nu) {
  const T fall = T(2) * log_ratio(T(0.5), q), s = sqrt(fall * Exponential<T>(fall / nu).chord());
  const StudentDensity<T> density(s * s, nu, T(0.5), StudentPeak<T>(nu, T(0.5)));
  return smaller(s, (T(0.5) - q) * exp(-density.log_density));
}

// Halley's method on h = log P(X > s) in log s, from a start within a small factor of the root. With r = s
// hazard, h' = -r and h'' / h' = 1 + r - s^2 (nu + 1) / (nu + s^2). No step is more than twice Newton's.
template <class T, class SurvivalAt>
TS_INLINE T student_quantile(const T& q, const T& nu, T s, const SurvivalAt& survival_at) {
  constexpr int kMaxSteps = 12;
  constexpr double kLastStep = 2e-6, kRounding = 0x1p-51;  // the error after a step is about its cube
  const T target = log_ratio(q, T(1)), inverse_nu = T(1) / nu;
  auto active = s > T(0);
  for (int n = 0; n < kMaxSteps && any(active); ++n) {
    const Survival<T> at = survival_at(select(active, s, T(kNaN)));  // NaN holds no other lane up
    const T excess = at.log - target, r = s * at.hazard, newton = excess / r;
    const T bend = T(1) + r - s * s * (T(1) + inverse_nu) / fma(s * s, inverse_nu, T(1));
    const T step = newton / larger(fma(T(0.5) * newton, bend, T(1)), T(0.5));
    active = active && !(magnitude(excess) <= T(kRounding));
    s = select(active, s * exp(step), s);
    active = active && !(magnitude(step) <= T(kLastStep));
  }
  return select(active, T(kNaN), s);
}

}  // namespace ts
