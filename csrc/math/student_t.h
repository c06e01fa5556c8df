// Student's t density in p dimensions at unit scale, as a function of the squared distance q from its centre.
// With h = nu / 2, k = p / 2 and z = h + k it is
//
//     Gamma(z) / (Gamma(h) (2 pi h)^k) (1 + q / nu)^-z.
#pragma once

#include "math/digamma.h"

namespace ts {

// The log density at the centre, and its partial in nu.
template <class T>
struct StudentPeak {
  T log_density, partial_nu;

  StudentPeak() = default;
  TS_INLINE StudentPeak(const T& nu, const T& k) {
    const T h = T(0.5) * nu, u = k / (h + T(kShift<T>)), log_two_pi = T(1.8378770664093453);
    const Factorial<T> from(h), to(h + k);
    const LogRatio<T> growth(to.shifted, from.shifted, k);
    const T powers =
        fma(h, growth.value(), k * (log_ratio(to.shifted, h, k + T(kShift<T>)) - T(1) - log_two_pi));
    // psi(z) - psi(h) - k / h, less the terms in 1 / h, which cancel.
    const T in_h = growth.minus_linear(u) + (digamma_rest(from, to, k) - u * T(kShift<T>) / h);
    const auto is_normal = nu == T(kInfinity);
    log_density = select(is_normal, -k * log_two_pi, powers + (Rests<T>::of(to) / from * h / to.x).log());
    partial_nu = select(is_normal, T(0), T(0.5) * in_h);
  }
};

template <class T>
struct StudentDensity {
  T log_density, partial_nu;
  T pull;      // (nu + p) / (nu + q): the partial in q is -pull / 2
  T nearness;  // nu / (nu + q)

  TS_INLINE StudentDensity(const T& q, const T& nu, const T& k, const StudentPeak<T>& peak) {
    const T sum = nu + q, inverse_sum = T(1) / sum, share = q * inverse_sum, z = fma(T(0.5), nu, k);
    const LogRatio<T> decay(nu, sum, -q);
    log_density = fma(z, decay.value(), peak.log_density);
    partial_nu = fma(T(0.5), decay.minus_linear(-share), k * share / nu) + peak.partial_nu;
    pull = (z + z) * inverse_sum, nearness = nu * inverse_sum;
    if (const auto is_normal = nu == T(kInfinity); any(is_normal)) {
      log_density = select(is_normal, fma(T(-0.5), q, peak.log_density), log_density);
      partial_nu = select(is_normal, T(0), partial_nu);
      pull = select(is_normal, T(1), pull), nearness = select(is_normal, T(1), nearness);
    }
  }
};

}  // namespace ts
