// Counts of trials whose chance of success has a beta law.
#pragma once

#include "core/op.h"
#include "math/beta_update.h"

namespace ts::beta_binomial {

// Beta-binomial: p(n | N, alpha, beta) = choose(N, n) B(alpha + n, beta + N - n) / B(alpha, beta).
struct Lpmf : Op<2, 2, 0b1100> {
  static constexpr const char* kName = "beta_binomial_lpmf";

  TS_INLINE static Domain domain(double n, double trials, double alpha, double beta) {
    return domain_of(!is_nan(n) && is_nonnegative(trials) && is_positive(alpha) && is_positive(beta),
                     n >= 0 && n <= trials);
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T trials, T alpha, T beta) {
    return n >= T(0) && n <= trials && is_moderate_count(trials) && is_moderate(alpha) && is_moderate(beta);
  }

  template <class T>
  TS_INLINE static BetaPrior<T> terms(T, T, T alpha, T beta) {
    return {alpha, beta};
  }

  template <class T>
  TS_INLINE static T eval(T n, T trials, T, T, const BetaPrior<T>& prior, Partials<T, 2>& d) {
    const BetaBinomialMass<T> mass(prior, n, trials - n, trials);
    if (d.wants_any()) {
      const T common = mass.common_partial();
      if (d.wants(0)) d[0] = mass.partial_a(common);
      if (d.wants(1)) d[1] = mass.partial_b(common);
    }
    return select(trials == T(0), T(0), at_most_certain(mass.powers() + mass.all_rests().log()));
  }
};

// Beta negative binomial: n failures before r successes. The last trial is a success, so this is r / (r + n)
// times the beta-binomial mass of r successes in r + n trials.
struct NegativeLpmf : Op<1, 3, 0b1100> {
  static constexpr const char* kName = "beta_neg_binomial_lpmf";

  TS_INLINE static Domain domain(double n, double r, double alpha, double beta) {
    return domain_of(!is_nan(n) && is_positive(r) && is_positive(alpha) && is_positive(beta),
                     is_nonnegative(n));
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T r, T alpha, T beta) {
    return is_moderate_count(n) && is_moderate(r) && is_moderate(alpha) && is_moderate(beta);
  }

  template <class T>
  TS_INLINE static BetaPrior<T> terms(T, T, T alpha, T beta) {
    return {alpha, beta};
  }

  template <class T>
  TS_INLINE static T eval(T n, T r, T, T, const BetaPrior<T>& prior, Partials<T, 3>& d) {
    const BetaBinomialMass<T> mass(prior, r, n, r + n);
    // psi(r + n) - psi(r) - (psi(Z) - psi(U)), whose two logarithms make up log_n.
    if (d.wants(0))
      d[0] =
          digamma_rest(mass.successes, mass.total, n) - digamma_rest(mass.u, mass.z, mass.v.x) + mass.log_n;
    if (d.wants(1) || d.wants(2)) {
      const T common = mass.common_partial();
      if (d.wants(1)) d[1] = mass.partial_a(common);
      if (d.wants(2)) d[2] = mass.partial_b(common);
    }
    return at_most_certain(mass.powers() + (mass.all_rests() * (r / mass.trials)).log());
  }
};

// Yule-Simon: p(n | alpha) = alpha B(n, alpha + 1) for n >= 1. With m = n - 1 and t = m + alpha, that is
// alpha / (t + 1) times m! alpha! / t!, and the second factor is exactly 1 at n = 1.
struct YuleSimonLpmf : Op<1, 1, 0b10> {
  static constexpr const char* kName = "yule_simon_lpmf";

  TS_INLINE static Domain domain(double n, double alpha) {
    return domain_of(!is_nan(n) && is_positive(alpha), n >= 1 && n < kInfinity);
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T alpha) {
    return n >= T(1) && is_moderate_count(n) && is_moderate(alpha);
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T, T alpha) {
    return Factorial<T>(alpha);
  }

  template <class T>
  TS_INLINE static T eval(T n, T alpha, const Factorial<T>& shape, Partials<T, 1>& d) {
    const T m = n - T(1), sum = alpha + n;
    const Factorial<T> count(m), total(m + alpha);
    const T log_shape = log_shifted_ratio(total, shape, m);
    if (d.wants(0)) d[0] = reciprocal_gap(alpha, sum, n) - fma(m, digamma1p_slope(shape, total), log_shape);
    const Rests<T> rests = Rests<T>::of(shape) * count / total;
    const T later = rests.log() - fma(alpha, log_shape, m * log_shifted_ratio(total, count, alpha));
    return at_most_certain(log_ratio(alpha, sum, -n) + select(m == T(0), T(0), later));
  }
};

using Family = OpList<Lpmf, NegativeLpmf, YuleSimonLpmf>;

}  // namespace ts::beta_binomial
