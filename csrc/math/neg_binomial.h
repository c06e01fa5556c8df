// The negative binomial mass in terms of its mean mu and precision phi, for every parameterisation to share:
//
//     p(n) = Gamma(t) / (Gamma(phi) n!) p^phi q^n,    t = n + phi,  p = phi / (mu + phi),  q = 1 - p.
#pragma once

#include "math/digamma.h"

namespace ts {

template <class T>
struct NegBinomialMass {
  T log_mass;
  T p;                    // the partial in log mu is p (n - mu)
  T partial_phi;          // at a fixed mean
  T partial_phi_at_odds;  // at a fixed p
};

// The limit of an infinite phi.
template <class T>
TS_INLINE T poisson_log_mass(const T& n, const T& mu) {
  const Factorial<T> count(n);
  const T counted = n * log_ratio(mu, count.shifted, (mu - n) - T(kShift<T>)) - Rests<T>::of(count).log();
  return at_most_certain((n - mu) + select(n == T(0), T(0), counted));
}

// The costly part of the mass, which does not depend on the mean.
template <class T>
struct NegBinomialRests {
  T log_rests, digamma_rest;

  NegBinomialRests() = default;
  TS_INLINE NegBinomialRests(const T& n, const Factorial<T>& shape, bool wants_phi) {
    const Factorial<T> count(n), total(n + shape.x);
    digamma_rest = wants_phi ? ts::digamma_rest(shape, total, n) : T(0);
    log_rests = (Rests<T>::of(total) / shape / count * shape.x / total.x).log();
  }
};

// The powers of the factorials join p^phi q^n as phi log(t' p / phi') + n log(t' q / n'). Both ratios are
// near 1 at the mode, and the first is near 1 for any large phi.
// `shape` is phi's Factorial, and may bring the NegBinomialRests with it.
template <class T, class Shape>
TS_INLINE NegBinomialMass<T> neg_binomial_mass(const T& n, const T& mu, const Shape& shape, bool wants_phi) {
  const T phi = shape.x, c = T(kShift<T>), excess = n - mu;
  const T sum = mu + phi, inverse_sum = T(1) / sum, weight = phi * shape.inverse, lag = c * shape.inverse;
  const T gap = fma(weight, excess, -(lag * mu)), p = phi * inverse_sum;
  const LogRatio<T> shape_log((n + phi + c) * weight, sum, gap);

  // At n = 0 the mass is p^phi alone, and keeps its relative accuracy however near 1 it is. The partial in
  // phi is psi(t) - psi(phi) + log p. A fixed mean takes off (n - mu) / (mu + phi), and with it every term
  // in 1 / phi.
  const T log_p = shape_log.value();  // with log(t' / phi')
  NegBinomialMass<T> mass{phi * log_p, p, shape_log.minus_linear(gap * inverse_sum), log_p};
  if (const auto counted = n > T(0); any(counted)) {
    NegBinomialRests<T> rests;
    if constexpr (std::is_base_of_v<NegBinomialRests<T>, Shape>) {
      rests = shape;
    } else {
      rests = {n, shape, wants_phi};
    }
    if (wants_phi) {
      mass.partial_phi = mass.partial_phi + fma(-n * lag, inverse_sum, rests.digamma_rest);
      mass.partial_phi_at_odds = log_p + rests.digamma_rest;
    }
    const T count_log = log_ratio((n + phi + c) * inverse_sum * mu, n + c, -p * (excess + c));
    mass.log_mass =
        select(counted, at_most_certain(mass.log_mass + fma(n, count_log, rests.log_rests)), mass.log_mass);
  }

  const auto is_poisson = phi == T(kInfinity);
  if (any(is_poisson)) {
    mass.log_mass = select(is_poisson, poisson_log_mass(n, mu), mass.log_mass);
    mass.p = select(is_poisson, T(1), mass.p);
    mass.partial_phi = select(is_poisson, T(0), mass.partial_phi);
  }
  return mass;
}

}  // namespace ts
