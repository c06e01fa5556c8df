// Random variates in double, for a scalar or a pack. Their acceptance tests use the stable forms of the
// masses, so the laws stay exact at any shape or mean. A lane of NaN never keeps a loop going.
#pragma once

#include "math/elementary.h"
#include "math/neg_binomial.h"
#include "math/wide.h"

namespace ts {

// For any positive finite x.
template <class T>
TS_INLINE T logarithm(const T& x) {
  const T scale = select(x < T(1), T(0x1p100), T(0x1p-100));
  return log_ratio(x * scale, scale);
}

// SplitMix64 (Steele, Lea and Flood, 2014). Each element starts its own from a key that torch drew.
template <class T>
class Random {
  using Words = decltype(Bits<T>::of(T()));

 public:
  TS_INLINE explicit Random(const T& key) : state_(Bits<T>::of(key)) {}

  // A stream for a loop. How long other lanes keep that going then changes no later draw.
  TS_INLINE Random fork() { return Random(Bits<T>::number(next())); }

  // The same stream, a whole number of uniform draws further on.
  TS_INLINE Random after(const T& draws) const {
    const Words count = Bits<T>::of(draws + T(0x1p52)) - Bits<T>::of(T(0x1p52));
    return Random(Bits<T>::number(state_ + count * Words(kStep)));
  }

  // Strictly between 0 and 1.
  TS_INLINE T uniform() { return Bits<T>::number((next() >> 12) | Bits<T>::of(T(1))) - T(1 - 0x1p-53); }

  TS_INLINE T exponential() { return -log_ratio(uniform(), T(1)); }

  // The sine of a uniform angle, by Taylor's series on a quarter turn either way.
  TS_INLINE T sine() {
    const T x = (uniform() - T(0.5)) * T(3.141592653589793);
    return x * polynomial(-x * x, 1, 1 / 6., 1 / 120., 1 / 5040., 1 / 362880., 1 / 39916800., 1 / 6227020800.,
                          1 / 1307674368000., 1 / 355687428096000., 1 / 121645100408832000.,
                          1 / 51090942171709440000.);
  }

  // Box and Muller (1958).
  TS_INLINE T normal() {
    const T radius = sqrt(T(2) * exponential());
    return radius * sine();
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  TS_INLINE Words next() {
    Words z = state_ = state_ + Words(kStep);
    z = (z ^ (z >> 30)) * Words(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * Words(0x94d049bb133111eb);
    return z ^ (z >> 31);
  }

  Words state_;
};

// The two variates of Bailey's (1994) polar form of Student's t, as constants of any number type.
template <class T>
struct Polar {
  T exponential, sine;
};

template <class T>
TS_INLINE Polar<T> draw_polar(const T& key) {
  if constexpr (kIsDual<T>) {
    const auto [exponential, sine] = draw_polar(key.value);
    return {{exponential, decltype(key.value)(0)}, {sine, decltype(key.value)(0)}};
  } else if constexpr (kIsWide<T>) {
    const Polar<double> polar = draw_polar(double(key));
    return {polar.exponential, polar.sine};
  } else {
    Random<T> random(key);
    return {random.exponential(), random.sine()};
  }
}

// log(G / shape) for G ~ Gamma(shape, 1), by Marsaglia and Tsang (2000). G itself underflows at tiny shapes.
template <class T>
TS_INLINE T draw_log_unit_gamma(Random<T> random, const T& shape) {
  const auto boosted = shape < T(1);  // G(a) = G(a + 1) U^(1 / a)
  const T boost = random.uniform(), d = shape + select(boosted, T(2. / 3), T(-1. / 3));
  const T spread = T(1) / (T(3) * sqrt(d));
  T w = T(0);
  for (auto pending = shape < T(kInfinity); any(pending);) {
    const T x = random.normal();
    w = select(pending, spread * x, w);
    // The test is log u < x^2 / 2 + d (1 - v + log v) with v = (1 + w)^3, less the terms in w that cancel.
    const T bound =
        fma(d, T(3) * LogRatio<T>(T(1) + w, T(1), w).minus_linear(w) - w * w * w, x * x * T(1. / 6));
    const auto is_below = -random.exponential() < bound;
    pending = pending && !(w > T(-1) && is_below);
  }
  const T cube = (T(1) + w) * (T(1) + w) * (T(1) + w);
  T draw = log_ratio(select(boosted, d, d / shape) * cube, T(1));
  if (any(boosted)) draw = select(boosted, draw - logarithm(shape) + log_ratio(boost, T(1)) / shape, draw);
  return select(shape == T(kInfinity), T(0), draw);
}

// The log odds of a Beta(a, b) variate, which keeps both tails.
template <class T>
TS_INLINE T draw_beta_logit(Random<T> random, const T& a, const T& b) {
  const T log_a = draw_log_unit_gamma(random.fork(), a), log_b = draw_log_unit_gamma(random.fork(), b);
  const T odds = a / b;
  const auto is_in_range = odds > T(1e-300) && odds < T(1e300);
  T log_odds = log_ratio(odds, T(1));
  if (!all(is_in_range)) log_odds = select(is_in_range, log_odds, logarithm(a) - logarithm(b));
  // Where even the logarithms overflow, all the mass is at the two ends.
  const T end = select(random.uniform() * (T(1) + odds) < odds, T(kInfinity), T(-kInfinity));
  return select(log_a == T(-kInfinity) && log_b == T(-kInfinity), end, (log_a - log_b) + log_odds);
}

// Inversion from 0 upwards, for a small mean. `ratio(k)` is p(k + 1) / p(k).
template <class T, class Mask, class Ratio>
TS_INLINE T draw_by_inversion(Random<T> random, Mask pending, const T& mass_at_zero, const Ratio& ratio) {
  T draw = T(0);
  while (any(pending)) {  // again only if rounding left the masses short of u
    T mass = select(pending, mass_at_zero, T(0)), u = random.uniform() - mass, count = T(0);
    Mask goes_on = pending && u > T(0);
    for (double k = 0; any(goes_on); ++k) {
      count = select(goes_on, T(k + 1), count);
      mass = mass * ratio(k), u = u - mass;
      goes_on = goes_on && u > T(0) && mass > T(0);
    }
    draw = select(pending, count, draw), pending = pending && u > T(0);
  }
  return draw;
}

// Hoermann's transformed rejection with squeeze (1993), for a mean of 10 or more.
template <class T>
struct TransformedRejection {
  T centre, a, b, squeeze, scale, largest;

  template <class Mask, class LogMass>
  TS_INLINE T draw(Random<T> random, Mask pending, const LogMass& log_mass) const {
    T k = T(0);
    while (any(pending)) {
      const T u = random.uniform() - T(0.5), v = random.uniform(), margin = T(0.5) - abs(u);
      k = select(pending, floor(((a + a) / margin + b) * u + centre), k);
      const auto is_possible = k >= T(0) && k <= largest;
      pending = pending && !(is_possible && margin >= T(0.07) && v <= squeeze);
      if (!any(pending)) break;
      pending = pending && !(is_possible && log_ratio(v * scale, a / (margin * margin) + b) <= log_mass(k));
    }
    return k;
  }
};

// Inversion ends at the first. From the second on, a count's standard deviation is within a few roundings of
// its mean.
constexpr double kSmallMean = 30, kSharpMean = 0x1p100;

template <class T>
TS_INLINE T draw_poisson(Random<T> random, const T& mean) {
  const auto is_small = mean < T(kSmallMean), is_large = mean >= T(kSmallMean) && mean < T(kSharpMean);
  const T small =
      draw_by_inversion(random.fork(), is_small, exp(-mean), [&](double k) { return mean * T(1 / (k + 1)); });
  const T draw = select(is_small, small, mean);
  if (!any(is_large)) return draw;
  const T b = fma(T(2.53), sqrt(mean), T(0.931));
  const TransformedRejection<T> hat{mean + T(0.43),
                                    fma(T(0.02483), b, T(-0.059)),
                                    b,
                                    T(0.9277) - T(3.6224) / (b - T(2)),
                                    T(1.1239) + T(1.1328) / (b - T(3.4)),
                                    T(kInfinity)};
  return select(is_large, hat.draw(random, is_large, [&](const T& k) { return poisson_log_mass(k, mean); }),
                draw);
}

// For a chance p <= 1/2.
template <class T>
TS_INLINE T draw_rarer_outcomes(Random<T> random, const T& trials, const T& p) {
  const T mean = trials * p, q = T(1) - p, odds = p / q;
  const auto is_small = mean < T(kSmallMean), is_large = mean >= T(kSmallMean) && mean < T(kSharpMean);
  const T small = draw_by_inversion(random.fork(), is_small, exp(trials * log_ratio(q, T(1), -p)),
                                    [&](double k) { return (trials - T(k)) * odds * T(1 / (k + 1)); });
  const T draw = select(is_small, small, mean);
  if (!any(is_large)) return draw;
  // Up to a constant, the mass is that of two Poisson counts. The second's part is a ratio to its mean.
  const auto log_mass = [&](const T& k) {
    const Factorial<T> others(trials - k);
    const T quarter = T(0.25);
    return poisson_log_mass(k, mean) - (k - mean) - Rests<T>::of(others).log() +
           others.x * log_ratio(quarter * (trials - mean), quarter * others.shifted,
                                quarter * ((k - mean) - T(kShift<T>)));
  };
  const T deviation = sqrt(mean * q), b = fma(T(2.53), deviation, T(1.15)),
          at_mode = log_mass(floor(mean + p));
  const TransformedRejection<T> hat{mean + T(0.5),        T(-0.0873) + T(0.0248) * b + T(0.01) * p, b,
                                    T(0.92) - T(4.2) / b, (T(2.83) + T(5.1) / b) * deviation,       trials};
  return select(is_large, hat.draw(random, is_large, [&](const T& k) { return log_mass(k) - at_mode; }),
                draw);
}

template <class T>
TS_INLINE T draw_binomial(Random<T> random, const T& trials, const T& logit) {
  const T rarer = draw_rarer_outcomes(random, trials, T(1) / (T(1) + exp(abs(logit))));
  return select(logit > T(0), trials - rarer, rarer);
}

}  // namespace ts
