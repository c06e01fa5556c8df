// The regularised incomplete beta function I_x(a, b), with y = 1 - x and the kernel K = x^a y^b / B(a, b).
//
// Either shape may be infinite. The incomplete gamma functions are those limits: P(a, z) has b x = z as b
// grows, and Q(b, z) has a y = z as a grows. The formulas read a huge shape only through such products and
// through its reciprocal, so a derivative in it at a fixed product is not a difference of larger terms.
#pragma once

#include "math/elementary.h"
#include "math/jet.h"
#include "math/quadrature.h"
#include "math/rising_factorial.h"

namespace ts {

template <class T, int K>
struct BetaPoint {
  using J = Jet<T, K>;
  J a, b, x, y, ay, bx;
  J shortfall;  // a y - b x, which is a + b times the distance from x up to the mean

  // At a fixed x, where a and b move in the directions 0 and 1.
  TS_INLINE static BetaPoint at_fixed_x(const T& a, const T& b, const T& x, const T& y, const T& shortfall) {
    const J first = J::variable(a, 0), second = J::variable(b, 1);
    return {first,
            second,
            J(x),
            J(y),
            first * y,
            second * x,
            J::of(shortfall, [&](int i) { return i == 0 ? y : -x; })};
  }

  // At a fixed mean = a y / x, as a negative binomial's. An infinite a is allowed.
  TS_INLINE static BetaPoint at_fixed_mean(const J& a, const J& b, const T& mean) {
    const J odds = reciprocal(a) * mean, x = reciprocal(odds + T(1));
    return {a, b, x, odds * x, x * mean, b * x, (-b + mean) * x};
  }

  // The point of 1 - I_x(a, b) = I_y(b, a), in some lanes.
  TS_INLINE BetaPoint mirrored(const typename J::Mask& where) const {
    return {select(where, b, a),
            select(where, a, b),
            select(where, y, x),
            select(where, x, y),
            select(where, bx, ay),
            select(where, ay, bx),
            select(where, -shortfall, shortfall)};
  }

  // Positive where x < (a + 1) / (a + b + 2), on the side where the fraction converges quickly.
  TS_INLINE T margin() const { return shortfall.value + (y.value - x.value); }
};

namespace incomplete_beta {

constexpr double kTolerance = 0x1p-55;
// Below this a, I can be so near 1 that its complement needs the series.
constexpr double kSmallShape = 0.25;
// Near the mean the fraction takes about 6 v^(1/3) steps, where v = a y^2 + b x^2, and four standard
// deviations out it takes under 30. Quadrature covers the rest, so no element comes near the limit on steps.
constexpr double kLargeVariance = 1000, kNearDeviations = 4;
// The error of log K is about eps times the shortfall, which for a huge v could carry a tail past 1. There K
// is the normal's sqrt(v / 2 pi) exp(-shortfall^2 / 2 v), whose exponent has the relative error shortfall /
// v.
constexpr double kHugeVariance = 0x1p80, kNormalShortfall = 0x1p-27;
constexpr int kMaxSteps = 400;

// I / K, from the even part of the fraction DLMF 8.17.22, summed by Steed's method. With l the shortfall,
// w(n) = 1 / (a + 2 n - 1) and c = (b - n) x,
//
//     I / K = (1 + 1 / a) / (l + 1 + p(1) / (q(1) + p(2) / (q(2) + ...))),
//     p(n) = n c (x + c w(n)) (1 - n w(n)), without the last factor at n = 1,
//     q(n) = n (1 + c w(n)) + (1 - (n + 1) w(n + 1)) (l + 1 + n (1 + y)).
template <class T, int K, class Mask>
TS_INLINE Jet<T, K> by_fraction(const BetaPoint<T, K>& at, Mask active) {
  using J = Jet<T, K>;
  const J first = at.shortfall + T(1), stride = at.y + T(1);
  J w = reciprocal(at.a + T(1)), c = at.bx - at.x, cw = c * w;
  // A whole b ends the fraction but not its derivative, so convergence is judged with |b - n| raised to 1.
  const auto raised = [&](const T& factor) { return larger(magnitude(factor), at.x.value); };

  J share;  // 1 - (n + 1) w(n + 1)
  const auto denominator = [&](double n) {
    w = reciprocal(at.a + T(2 * n + 1));
    share = w * T(-(n + 1)) + T(1);
    return fma(share, fma(stride, T(n), first), (cw + T(1)) * T(n));
  };
  J ratio = reciprocal(denominator(1));
  const J opening = (at.x + cw) * ratio;
  J step = opening * c, sum = first + step;
  T bound = (magnitude(opening.value) + at.x.value * ratio.value) * raised(c.value);

  for (double n = 2; n < kMaxSteps; ++n) {
    active = active && bound > T(kTolerance) * magnitude(sum.value);
    if (!any(active)) break;
    c = fma(at.x, T(-n), at.bx), cw = c * w;
    const J weight = (at.x + cw) * share * ratio * T(-n), numerator = weight * c;
    ratio = reciprocal(denominator(n) - numerator);
    step = select(active, step * (numerator * ratio), J(0));
    const T shrink = weight.value * ratio.value;
    bound = select(active, bound * (magnitude(shrink) * raised(c.value)), T(0));
    sum = sum + step;
  }
  return select(active, J(kNaN), (reciprocal(at.a) + T(1)) / sum);
}

// (u - log(1 + u)) / u^2 for |u| < 0.31, from log(1 + u) = 2 atanh(t) with t = u / (2 + u).
template <class J>
TS_INLINE J log1p_curvature(const J& u) {
  const J r = reciprocal(u + J(2)), t = u * r;
  const J series = polynomial(t * t, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17);
  return r - t * r * r * series;
}

// I / K is the integral over s > 0 of (1 - s y)^(a - 1) (1 + s x)^(b - 1), here close to a Gaussian's tail.
// The series above is cut where the integrand's own fall hides the rest.
template <class T, int K>
TS_OUTLINE Jet<T, K> by_quadrature(const BetaPoint<T, K>& at) {
  using J = Jet<T, K>;
  const J slope = at.shortfall + (at.x - at.y), below = (at.ay - at.y) * at.y, above = (at.bx - at.x) * at.x;
  const T reach = reach_of_fall(slope.value, below.value + above.value, 46);
  J sum(0);
  for_each_gauss_node([&](double node, double weight) {
    const T s = reach * T(node);
    const J curvature = fma(below, log1p_curvature(at.y * -s), above * log1p_curvature(at.x * s));
    sum = fma(exp(fma(curvature, s, slope) * -s), T(weight), sum);
  });
  return sum * reach;
}

}  // namespace incomplete_beta

// One of I_x(a, b) and its complement. It is either below 0.96 or has a logarithm of relative accuracy, so
// the other follows from it.
template <class T, int K>
struct BetaTail {
  Jet<T, K> log;
  Jet<T, K> ratio;  // the tail over K. The slopes are not set where the tail's own shape is small.
  typename Jet<T, K>::Mask is_upper;

  // The derivative of the log in log(x / y).
  TS_INLINE T partial_log_odds() const { return select(is_upper, T(-1), T(1)) / ratio.value; }
};

namespace incomplete_beta {

// I = x^a / (a B(a, b)) (1 + a sum of t(n) / (a + n)), with t(n) the terms of (1 - x)^(b - 1). Each part of
// the logarithm is a multiple of a. Here x < 0.56 and b x < 1.25.
template <class T, int K, class Mask>
TS_OUTLINE void by_series(const BetaPoint<T, K>& at, const Mask& lanes, BetaTail<T, K>& tail) {
  using J = Jet<T, K>;
  J term(1), sum(0);
  T power = T(1), bound = T(1);
  Mask active = lanes;
  for (double n = 1; n < kMaxSteps && any(active); ++n) {
    const J factor = fma(at.bx, T(-1 / n), at.x);
    term = select(active, term * factor, J(0));
    sum = fma(term, reciprocal(at.a + T(n)), sum), power = power + term.value;
    bound = select(active, bound * larger(magnitude(factor.value), at.x.value * T(1 / n)), T(0));
    active = bound > T(kTolerance);
  }
  const J excess = select(active, J(kNaN), at.a * sum), total = excess + T(1);
  const J lead = log_scaled_multiset(at.b, at.a, fma(at.a + T(kShift<T>), at.x, at.bx));
  tail.log = select(lanes, lead + log_ratio(total, J(1), excess), tail.log);
  tail.ratio.value = select(lanes, total.value / (at.ay.value * power), tail.ratio.value);
}

}  // namespace incomplete_beta

// `log_mass` is log(K / scale), for any positive scale that the caller's mass comes with.
template <class T, int K>
TS_OUTLINE BetaTail<T, K> beta_tail(const BetaPoint<T, K>& point, const Jet<T, K>& log_mass,
                                    const Jet<T, K>& scale) {
  using namespace incomplete_beta;
  BetaTail<T, K> tail;
  tail.is_upper = point.margin() < T(0);
  const BetaPoint<T, K> at = point.mirrored(tail.is_upper);

  const T variance = fma(at.ay.value, at.y.value, at.bx.value * at.x.value), shortfall = at.shortfall.value;
  const auto is_small = at.a.value < T(kSmallShape);
  const auto is_central =
      variance > T(kLargeVariance) && shortfall * shortfall < T(kNearDeviations * kNearDeviations) * variance;
  tail.ratio = by_fraction(at, !(is_small || is_central));
  if (any(is_central)) tail.ratio = select(is_central, by_quadrature(at), tail.ratio);
  tail.log = log_mass + log(tail.ratio * scale);
  const auto is_normal = variance > T(kHugeVariance) && magnitude(shortfall) < T(kNormalShortfall) * variance;
  if (any(is_normal)) {
    const T log_peak = log_ratio(tail.ratio.value * sqrt(variance), T(2.5066282746310005));  // sqrt(2 pi)
    tail.log.value =
        select(is_normal, log_peak - T(0.5) * shortfall * (shortfall / variance), tail.log.value);
  }
  if (any(is_small)) by_series(at, is_small, tail);
  return tail;
}

}  // namespace ts
