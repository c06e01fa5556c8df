// The negative binomial with mean mu and variance mu + mu^2 / phi.
#pragma once

#include "core/op.h"
#include "math/neg_binomial.h"

namespace ts::neg_binomial {

// A mean enters no long product, so it is ordinary well below the moderate sizes: networks put out tiny ones.
template <class T>
TS_INLINE auto is_ordinary_mean(T mu, T n) {
  return (mu >= T(kIsSingle<T> ? 0x1p-60 : 0x1p-300) && mu <= T(kIsSingle<T> ? 0x1p30 : 0x1p150)) ||
         (mu == T(0) && n == T(0));
}

template <class T>
TS_INLINE auto is_ordinary_log_mean(T eta, T n) {
  return (eta >= T(kIsSingle<T> ? -41 : -207) && eta <= T(kIsSingle<T> ? 20 : 103)) ||
         (eta == T(-kInfinity) && n == T(0));
}

template <class T>
TS_INLINE auto is_ordinary_precision(T phi) {
  return is_moderate(phi) || phi == T(kInfinity);
}

struct MeanAndPrecisionOp : Op<1, 2, 0b100> {
  static constexpr bool kQuickAtZero = true;

  template <class T>
  TS_INLINE static Factorial<T> terms(T, T, T phi) {
    return Factorial<T>(phi);
  }
};

struct Lpmf2 : MeanAndPrecisionOp {
  static constexpr const char* kName = "neg_binomial_2_lpmf";

  TS_INLINE static Domain domain(double n, double mu, double phi) {
    return domain_of(!is_nan(n) && is_nonnegative(mu) && phi > 0, is_nonnegative(n) && (mu > 0 || n == 0));
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T mu, T phi) {
    return is_moderate_count(n) && is_ordinary_mean(mu, n) && is_ordinary_precision(phi);
  }

  template <class T>
  TS_INLINE static T eval(T n, T mu, T, const Factorial<T>& shape, Partials<T, 2>& d) {
    const NegBinomialMass<T> mass = neg_binomial_mass(n, mu, shape, d.wants(1), d.propto);
    if (d.wants(0)) d[0] = mass.p * select(n == T(0), T(-1), (n - mu) / mu);
    d[1] = mass.partial_phi;
    return mass.log_mass;
  }
};

struct Lpmf2Log : MeanAndPrecisionOp {
  static constexpr const char* kName = "neg_binomial_2_log_lpmf";

  TS_INLINE static Domain domain(double n, double eta, double phi) {
    return domain_of(!is_nan(n) && eta < kInfinity && phi > 0,
                     is_nonnegative(n) && (eta > -kInfinity || n == 0));
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T eta, T phi) {
    return is_moderate_count(n) && is_ordinary_log_mean(eta, n) && is_ordinary_precision(phi);
  }

  template <class T>
  TS_INLINE static T eval(T n, T eta, T phi, const Factorial<T>& shape, Partials<T, 2>& d) {
    // Once e^eta is thousands of octaves from any other double, the log mass is linear in eta to rounding,
    // with the slope n below and -phi above. That carries on where even a Wide would overflow.
    if constexpr (kIsWide<T>) {
      const T limit = T(4000);
      if (eta < -limit) return at_mean(n, exp(-limit), shape, d) + select(n == T(0), T(0), n * (eta + limit));
      if (eta > limit && phi < T(kInfinity)) {
        const T value = at_mean(n, exp(limit), shape, d) - phi * (eta - limit);
        d[1] = d[1] - (eta - limit);
        return value;
      }
    }
    return at_mean(n, exp(eta), shape, d);
  }

  template <class T>
  TS_INLINE static T at_mean(T n, T mu, const Factorial<T>& shape, Partials<T, 2>& d) {
    const NegBinomialMass<T> mass = neg_binomial_mass(n, mu, shape, d.wants(1), d.propto);
    d[0] = mass.p * (n - mu);
    d[1] = mass.partial_phi;
    return mass.log_mass;
  }
};

using Family = OpList<Lpmf2, Lpmf2Log>;

}  // namespace ts::neg_binomial
