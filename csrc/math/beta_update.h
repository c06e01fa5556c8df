// B(a + n, b + m) / B(a, b): the factor by which n successes and m failures change a beta prior.
#pragma once

#include "math/digamma.h"

namespace ts {

template <class T>
struct BetaPrior {
  Factorial<T> a, b, total;

  BetaPrior() = default;
  TS_INLINE BetaPrior(const T& alpha, const T& beta) : a(alpha), b(beta), total(alpha + beta) {}
};

// The arguments form a table with margins:    a  b | A
//                                             n  m | N
//                                             U  V | Z
// The powers of the factorials leave each cell times the log of (its row)' (its column)' / (cell' Z').
// That ratio's gap is plus or minus the determinant n b - m a, less c times the opposite cell.
template <class T>
struct BetaUpdate {
  const BetaPrior<T>& prior;
  T n, m, trials, determinant;
  Factorial<T> u, v, z;
  T log_a, log_b;  // the logarithms of the two upper cells

  TS_INLINE BetaUpdate(const BetaPrior<T>& prior, const T& n, const T& m, const T& trials)
      : prior(prior),
        n(n),
        m(m),
        trials(trials),
        determinant(fma(n, prior.b.x, -(m * prior.a.x))),
        u(prior.a.x + n),
        v(prior.b.x + m),
        z(prior.total.x + trials),
        log_a(cell_log(prior.a, prior.total, u, determinant, m)),
        log_b(cell_log(prior.b, prior.total, v, -determinant, n)) {}

  TS_INLINE T cell_log(const Factorial<T>& cell, const Factorial<T>& row, const Factorial<T>& column,
                       const T& signed_determinant, const T& opposite) const {
    return log_ratio(row.shifted * column.shifted, cell.shifted * z.shifted,
                     fma(T(-kShift<T>), opposite, signed_determinant));
  }

  // The log of the factor is prior_powers() + log rests() + n log(U' / Z') + m log(V' / Z').
  TS_INLINE T prior_powers() const { return fma(prior.a.x, log_a, prior.b.x * log_b); }
  TS_INLINE Rests<T> rests() const {
    const Rests<T> factorials = Rests<T>::of(prior.total) / prior.a / prior.b * u * v / z;
    return factorials * (prior.a.x * prior.b.x * z.x) / (prior.total.x * u.x * v.x);
  }

  // The partial in a is psi(U) - psi(a) - (psi(Z) - psi(A)), whose two logarithms make up log_a.
  TS_INLINE T common_partial() const { return -digamma_rest(prior.total, z, trials); }
  TS_INLINE T partial_a(const T& common) const { return digamma_rest(prior.a, u, n) + common + log_a; }
  TS_INLINE T partial_b(const T& common) const { return digamma_rest(prior.b, v, m) + common + log_b; }
};

// The binomial coefficient completes the two lower cells of the table. All four logarithms are then small
// near the mode, however large the counts. The mass is e^powers() all_rests().
template <class T>
struct BetaBinomialMass : BetaUpdate<T> {
  Factorial<T> successes, failures, total;
  T log_n, log_m;

  TS_INLINE BetaBinomialMass(const BetaPrior<T>& prior, const T& n, const T& m, const T& trials)
      : BetaUpdate<T>(prior, n, m, trials),
        successes(n),
        failures(m),
        total(trials),
        log_n(this->cell_log(successes, total, this->u, -this->determinant, prior.b.x)),
        log_m(this->cell_log(failures, total, this->v, this->determinant, prior.a.x)) {}

  TS_INLINE T powers() const { return this->prior_powers() + fma(this->n, log_n, this->m * log_m); }
  TS_INLINE Rests<T> all_rests() const { return this->rests() * total / successes / failures; }
};

}  // namespace ts
