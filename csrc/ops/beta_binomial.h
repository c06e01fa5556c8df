// Beta-binomial: p(n | N, alpha, beta) = choose(N, n) B(alpha + n, beta + N - n) / B(alpha, beta).
#pragma once

#include "core/op.h"
#include "math/beta_update.h"

namespace ts::beta_binomial {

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

  // The binomial coefficient completes the two lower cells of BetaUpdate's table. All four logarithms
  // are then small near the mode, however large the counts.
  template <class T>
  TS_INLINE static T eval(T n, T trials, T alpha, T beta, const BetaPrior<T>& prior, Partials<T, 2>& d) {
    const T m = trials - n;
    const BetaUpdate<T> table(prior, n, m, trials);
    if (d.wants_any()) {
      const T common = table.common_partial();
      if (d.wants(0)) d[0] = table.partial_a(common);
      if (d.wants(1)) d[1] = table.partial_b(common);
    }

    const Factorial<T> successes(n), failures(m), total(trials);
    const T log_n = table.cell_log(successes, total, table.u, -table.determinant, beta);
    const T log_m = table.cell_log(failures, total, table.v, table.determinant, alpha);
    Rests<T> rests = table.rests();
    if (!d.propto) rests = rests * total / successes / failures;
    const T value = table.prior_powers() + fma(n, log_n, m * log_m) + rests.log();
    // A mass within rounding of 1 must not come out above it.
    return select(trials == T(0) || value > T(d.propto ? kInfinity : 0.0), T(0), value);
  }
};

using Family = OpList<Lpmf>;

}  // namespace ts::beta_binomial
