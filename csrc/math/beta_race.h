// The chance that a Beta(a, b) variable is below an independent Beta(c, d) one. Both tails of the
// beta-binomial and of the beta negative binomial are such chances.
//
// With T = a + b + c + d and h = B(a + c, b + d) / (B(a, b) B(c, d)), raising a by 1 lowers the chance by h /
// a, and raising d lowers it by h / d. Raising both for ever takes it to 0, so it is a sum of positive terms
//
//     t = h (d T + (a + b) (a + c)) / (a d T)    at a + k and d + k, for k = 0, 1, ...
//
// whose ratio tends to 1/4. Where that takes long, the terms vary slowly, and the rest is an integral over k.
#pragma once

#include "math/beta_update.h"
#include "math/elementary.h"
#include "math/jet.h"
#include "math/quadrature.h"

namespace ts {

template <class T, int K>
struct BetaRace {
  using J = Jet<T, K>;
  J a, b, c, d;

  TS_INLINE BetaRace advanced(const T& k) const { return {a + k, b, c, d + k}; }

  // The race with the opposite winner, in some lanes.
  TS_INLINE BetaRace reversed(const typename J::Mask& where) const {
    return {select(where, b, a), select(where, a, b), select(where, d, c), select(where, c, d)};
  }

  TS_INLINE T determinant() const { return fma(a.value, d.value, -(b.value * c.value)); }
  TS_INLINE T total() const { return (a.value + b.value) + (c.value + d.value); }

  // About psi(a) - psi(b) - psi(c) + psi(d), the mean gap between the two logits. The gap has a log-concave
  // density, so neither side of its mean holds more than 1 - 1/e.
  TS_INLINE T mean_gap() const {
    const T half = T(0.5), one = T(1);
    const T gap = fma(half, (a.value - b.value) + (d.value - c.value), determinant());
    return log_ratio((a.value + half) * (d.value + half), (b.value + half) * (c.value + half), gap) +
           ((one / b.value - one / a.value) + (one / c.value - one / d.value));
  }

  // How fast log t falls with k, and how fast that rate grows, where a and d are large.
  TS_INLINE T harmonic() const { return T(1) / a.value + T(1) / d.value; }
  TS_INLINE T decay() const { return determinant() / total() * harmonic(); }
  TS_INLINE T curvature() const { return (a.value + d.value) / total() * harmonic(); }
  TS_INLINE T nearest() const { return smaller(a.value, d.value); }

  struct Step {
    J term, ratio;  // t / h, and the next h over this one
  };
  TS_INLINE Step step() const {
    const J row = a + b, sum = row + (c + d), inverse_a = reciprocal(a), inverse_d = reciprocal(d);
    const J half_way = row * reciprocal(sum) * ((a + c) * inverse_a) * inverse_d;
    return {inverse_a + half_way, half_way * (d + c) * ((d + b) * reciprocal(sum + T(1)))};
  }

  // h is c d / (c + d) times the beta-binomial mass of c successes and d failures.
  TS_OUTLINE J log_h() const {
    const BetaPrior<T> prior(a.value, b.value);
    const BetaBinomialMass<T> mass(prior, c.value, d.value, c.value + d.value);
    const Rests<T> rests = mass.rests() * mass.total / mass.successes / mass.failures;
    const T value = mass.powers() + (rests * (c.value * d.value / mass.trials)).log();
    if constexpr (K == 0) return J(value);
    const T common = mass.common_partial(), in_a = mass.partial_a(common), in_b = mass.partial_b(common);
    const T in_c = digamma_rest(mass.successes, mass.total, d.value) -
                   digamma_rest(mass.u, mass.z, mass.v.x) + mass.log_n;
    const T in_d = digamma_rest(mass.failures, mass.total, c.value) - digamma_rest(mass.v, mass.z, mass.u.x) +
                   mass.log_m;
    return J::of(value, [&](int i) { return fma(in_a, a[i], in_b * b[i]) + fma(in_c, c[i], in_d * d[i]); });
  }
};

namespace beta_race {

constexpr double kTolerance = 0x1p-56;
// Terms that still count after this many change by under a fifth a step, and Gregory's formula holds to
// rounding.
constexpr int kSummedTerms = 192;
// A panel covers up to six e-folds of k, and the terms fall for good once k^2 is well past T.
constexpr int kMaxPanels = 72;
// Beyond this size of log h, the terms are geometric to within its rounding, which would swamp their
// integral.
constexpr double kFarTail = 0x1p27;

// The integral of t / e^log_unit over k > 0, to add to `sum`, by Gauss panels in log(min(a, d) + k).
template <class T, int K, class Mask>
TS_OUTLINE Jet<T, K> add_integral(BetaRace<T, K> race, const Jet<T, K>& log_unit, Jet<T, K> sum,
                                  Mask active) {
  using J = Jet<T, K>;
  for (int panel = 0; panel < kMaxPanels && any(active); ++panel) {
    // A panel ends where the terms have fallen by e^-30. On a plateau it is longer, but stops short of the
    // fall.
    const T origin = race.nearest(), reach = reach_of_fall(race.decay(), race.curvature(), 30);
    const T span = log_ratio(origin + reach, origin, reach);
    const T width = smaller(span, larger(T(1.5), smaller(span - T(4), T(6))));
    J area(0);
    for_each_gauss_node([&](double node, double weight) {
      const T k = origin * exp_minus_one(width * T(node));
      const BetaRace<T, K> at = race.advanced(k);
      area = fma(exp(at.log_h() - log_unit) * at.step().term, (origin + k) * T(weight), area);
    });
    sum = select(active, fma(area, width, sum), sum);
    race = race.advanced(origin * exp_minus_one(width));
    const T last = exp(race.log_h().value - log_unit.value) * race.harmonic();
    active = active && (race.decay() <= T(0) || last > T(kTolerance) * sum.value * race.decay());
  }
  return select(active, J(kNaN), sum);
}

}  // namespace beta_race

// The chance that the first variable is the lower or, where that is the likelier, the chance that it is not.
template <class T, int K>
struct RaceTail {
  Jet<T, K> log;
  typename Jet<T, K>::Mask is_reversed;
};

template <class T, int K>
TS_OUTLINE RaceTail<T, K> race_tail(const BetaRace<T, K>& given) {
  using namespace beta_race;
  using J = Jet<T, K>;
  const auto is_reversed = given.mean_gap() < T(0);
  const BetaRace<T, K> race = given.reversed(is_reversed);
  const J log_h = race.log_h();

  J h(1), sum(0), first_omitted(0), correction(0);
  auto active = log_h.value == log_h.value;
  for (int k = 0; k < kSummedTerms + kGregoryTerms && any(active); ++k) {
    const auto step = race.advanced(T(double(k))).step();
    const J term = h * step.term;
    h = h * step.ratio;
    if (k < kSummedTerms) {
      sum = select(active, sum + term, sum);
      active = active && term.value > T(kTolerance) * sum.value * (T(1) - step.ratio.value);
      h = select(active, h, J(0));
    } else {
      if (k == kSummedTerms) first_omitted = term;
      correction = fma(term, T(gregory_weight(k - kSummedTerms)), correction);
    }
  }

  if (any(active)) {
    const BetaRace<T, K> rest = race.advanced(T(double(kSummedTerms)));
    const auto is_far = log_h.value < T(-kFarTail);
    // 1 minus the ratio, as the falls of its two half steps.
    const J total = (rest.a + rest.b) + (rest.c + rest.d),
            determinant = fma(rest.a, rest.d, -(rest.b * rest.c));
    const J fall_a = determinant / total / rest.a, fall_d = determinant / total / rest.d;
    const J geometric = sum + first_omitted / (fall_a + fall_d - fall_a * fall_d);
    sum = select(active,
                 select(is_far, geometric, add_integral(rest, log_h, sum + correction, active && !is_far)),
                 sum);
  }
  // With four shapes beyond 1e30, both variables are narrower than a double's spacing. Where their means then
  // agree to rounding, log h has no digit left, and the sum may pass 1.
  const J log_tail = log_h + log(sum);
  return {select(log_tail.value > T(0), J(kNaN), log_tail), is_reversed};
}

}  // namespace ts
