// Random variates, one at a time in double. Their acceptance tests use the stable forms of the masses, so the
// laws stay exact at any shape or mean.
#pragma once

#include "math/neg_binomial.h"

namespace ts {

// SplitMix64 (Steele, Lea and Flood, 2014). Each element starts its own from a key that torch drew.
class Random {
 public:
  TS_INLINE explicit Random(uint64_t key) : state_(key) {}

  // Strictly between 0 and 1.
  TS_INLINE double uniform() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return (double(int64_t((z ^ (z >> 31)) >> 12)) + 0.5) * 0x1p-52;
  }

  // Marsaglia's polar method.
  TS_INLINE double normal() {
    for (;;) {
      const double x = 2 * uniform() - 1, y = 2 * uniform() - 1, radius = x * x + y * y;
      if (radius < 1) return x * ::sqrt(-2 * ::log(radius) / radius);
    }
  }

 private:
  uint64_t state_;
};

// log(G / shape) for G ~ Gamma(shape, 1), by Marsaglia and Tsang (2000). G itself underflows at tiny shapes.
TS_INLINE double draw_log_unit_gamma(Random& random, double shape) {
  if (shape == kInfinity) return 0;
  const bool boosted = shape < 1;  // G(a) = G(a + 1) U^(1 / a)
  const double d = shape + boosted - 1.0 / 3, spread = 1 / (3 * ::sqrt(d));
  for (;;) {
    const double x = random.normal(), w = spread * x, u = random.uniform();
    if (w <= -1) continue;
    // The test is log u < x^2 / 2 + d (1 - v + log v) with v = (1 + w)^3, less the terms in w that cancel.
    if (u < 1 - 0.0331 * (x * x) * (x * x) ||
        ::log(u) < x * x / 6 + d * (3 * LogRatio<double>(1 + w, 1, w).minus_linear(w) - w * w * w)) {
      const double cube = (1 + w) * (1 + w) * (1 + w);
      return boosted ? ::log(d * cube) - ::log(shape) + ::log(random.uniform()) / shape
                     : ::log(d / shape * cube);
    }
  }
}

// The log odds of a Beta(a, b) variate, which keeps both tails.
TS_INLINE double draw_beta_logit(Random& random, double a, double b) {
  const double log_a = draw_log_unit_gamma(random, a), log_b = draw_log_unit_gamma(random, b);
  // Where even the logarithms overflow, all the mass is at the two ends.
  if (log_a == -kInfinity && log_b == -kInfinity)
    return random.uniform() < a / (a + b) ? kInfinity : -kInfinity;
  const double odds = a / b;
  return (log_a - log_b) + (odds > 1e-300 && odds < 1e300 ? ::log(odds) : ::log(a) - ::log(b));
}

// Inversion from 0 upwards, for a mean below 10. `ratio(k)` is p(k + 1) / p(k).
template <class Ratio>
TS_INLINE double draw_by_inversion(Random& random, double mass_at_zero, const Ratio& ratio) {
  for (;;) {  // again only if rounding left the masses short of u
    double u = random.uniform(), mass = mass_at_zero;
    for (double k = 0; mass > 0; mass *= ratio(k++)) {
      if ((u -= mass) <= 0) return k;
    }
  }
}

// Hoermann's transformed rejection with squeeze (1993), for a mean of 10 or more.
struct TransformedRejection {
  double centre, a, b, squeeze, scale, largest;

  template <class LogMass>
  TS_INLINE double draw(Random& random, const LogMass& log_mass) const {
    for (;;) {
      const double u = random.uniform() - 0.5, v = random.uniform(), margin = 0.5 - ::fabs(u);
      const double k = ::floor((2 * a / margin + b) * u + centre);
      if (k < 0 || k > largest) continue;
      if ((margin >= 0.07 && v <= squeeze) || ::log(v * scale / (a / (margin * margin) + b)) <= log_mass(k))
        return k;
    }
  }
};

// From here on a count's standard deviation is within a few roundings of its mean.
constexpr double kSharpMean = 0x1p100;

TS_INLINE double draw_poisson(Random& random, double mean) {
  if (mean < 10) return draw_by_inversion(random, ::exp(-mean), [&](double k) { return mean / (k + 1); });
  if (!(mean < kSharpMean)) return mean;
  const double b = 0.931 + 2.53 * ::sqrt(mean);
  const TransformedRejection hat{
      mean + 0.43, -0.059 + 0.02483 * b, b, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4),
      kInfinity};
  return hat.draw(random, [&](double k) { return poisson_log_mass(k, mean); });
}

// For a chance p <= 1/2.
TS_INLINE double draw_rarer_outcomes(Random& random, double trials, double p) {
  const double mean = trials * p, odds = p / (1 - p);
  if (mean < 10) {
    return draw_by_inversion(random, ::exp(trials * ::log1p(-p)),
                             [&](double k) { return (trials - k) * odds / (k + 1); });
  }
  if (!(mean < kSharpMean)) return mean;
  // Up to a constant, the mass is that of two Poisson counts. The second's part is a ratio to its mean.
  const auto log_mass = [&](double k) {
    const Factorial<double> others(trials - k);
    return poisson_log_mass(k, mean) - (k - mean) - Rests<double>::of(others).log() +
           others.x *
               log_ratio(0.25 * (trials - mean), 0.25 * others.shifted, 0.25 * ((k - mean) - kShift<double>));
  };
  const double deviation = ::sqrt(mean * (1 - p)), b = 1.15 + 2.53 * deviation, mode = ::floor(mean + p);
  const TransformedRejection hat{mean + 0.5,     -0.0873 + 0.0248 * b + 0.01 * p, b,
                                 0.92 - 4.2 / b, (2.83 + 5.1 / b) * deviation,    trials};
  return hat.draw(random, [&](double k) { return log_mass(k) - log_mass(mode); });
}

TS_INLINE double draw_binomial(Random& random, double trials, double logit) {
  const double rarer = draw_rarer_outcomes(random, trials, 1 / (1 + ::exp(::fabs(logit))));
  return logit > 0 ? trials - rarer : rarer;
}

}  // namespace ts
