// Ratios of gamma functions, and the difference of two digammas.
#pragma once

#include "core/op.h"
#include "math/beta_update.h"
#include "math/digamma.h"
#include "math/rising_factorial.h"

namespace ts::gamma_ratios {

// The domain of f(x, d) for a positive x and an offset d >= 0.
struct OffsetOp : Op<0, 2, 0b01> {
  TS_INLINE static Domain domain(double x, double d) {
    return domain_of(is_positive(x) && is_nonnegative(d));
  }

  template <class T>
  TS_INLINE static auto ordinary(T x, T d) {
    return is_moderate(x) && is_moderate_or_zero(d);
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T x, T) {
    return Factorial<T>(x);
  }
};

// psi(x + d) - psi(x)
struct DigammaDiff : OffsetOp {
  static constexpr const char* kName = "digamma_diff";

  template <class T>
  TS_INLINE static T eval(T x, T offset, const Factorial<T>& from, Partials<T, 2>& d) {
    const Factorial<T> to(x + offset);
    // Two trigammas would cancel. Each term of the value falls with x, so its derivative does not.
    if (d.wants(0)) {
      const Factorial<Dual<T>> moving_from({x, T(1)}), moving_to({to.x, T(1)});
      d[0] = digamma_diff(moving_from, moving_to, Dual<T>(offset, T(0))).tangent;
    }
    if (d.wants(1)) d[1] = trigamma(to);
    return digamma_diff(from, to, offset);
  }
};

// lgamma(x + n) - lgamma(x)
struct LogRisingFactorial : OffsetOp {
  static constexpr const char* kName = "log_rising_factorial";

  template <class T>
  TS_INLINE static T eval(T x, T n, const Factorial<T>& from, Partials<T, 2>& d) {
    const Factorial<T> to(x + n);
    if (d.wants(0)) d[0] = digamma_diff(from, to, n);
    if (d.wants(1)) d[1] = digamma(to);
    return log_rising_factorial(from, to, n, log_ratio(to.shifted, T(1)));
  }
};

// lbeta(a, b) = log(a! b! / A!) + log(A / (a b)), with A = a + b.
struct LogBeta : Op<0, 2, 0b01> {
  static constexpr const char* kName = "lbeta";

  TS_INLINE static Domain domain(double a, double b) { return domain_of(is_positive(a) && is_positive(b)); }

  template <class T>
  TS_INLINE static auto ordinary(T a, T b) {
    return is_moderate(a) && is_moderate(b);
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T a, T) {
    return Factorial<T>(a);
  }

  template <class T>
  TS_INLINE static T eval(T a, T b, const Factorial<T>& first, Partials<T, 2>& d) {
    const Factorial<T> second(b), total(a + b);
    const T log_a = log_shifted_ratio(total, first, b), log_b = log_shifted_ratio(total, second, a);
    if (d.wants(0)) d[0] = -(digamma_rest(first, total, b) + log_a);
    if (d.wants(1)) d[1] = -(digamma_rest(second, total, a) + log_b);
    return (Rests<T>::of(first) * second / total * total.x / (a * b)).log() - fma(a, log_a, b * log_b);
  }
};

// log(n! / (k! m!)), with m = n - k.
struct LogChoose : Op<0, 2, 0b01> {
  static constexpr const char* kName = "lchoose";

  TS_INLINE static Domain domain(double n, double k) {
    return domain_of(is_nonnegative(n) && k >= 0 && k <= n);
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T k) {
    return is_moderate_count(n) && is_moderate_or_zero(k) && k <= n;
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T n, T) {
    return Factorial<T>(n);
  }

  template <class T>
  TS_INLINE static T eval(T n, T k, const Factorial<T>& total, Partials<T, 2>& d) {
    const T m = n - k;
    const Factorial<T> chosen(k), left(m);
    const T log_k = log_shifted_ratio(total, chosen, m), log_m = log_shifted_ratio(total, left, k);
    if (d.wants(0)) d[0] = fma(k, digamma1p_slope(left, total), log_m);
    if (d.wants(1)) d[1] = fma(m - k, digamma1p_slope(chosen, left), log_shifted_ratio(left, chosen, m - k));
    const T value = fma(k, log_k, m * log_m) + (Rests<T>::of(total) / chosen / left).log();
    return select(k == T(0) || m == T(0), T(0), value);
  }
};

// lbeta(a + n, b + m) - lbeta(a, b)
struct LogBetaRatio : Op<0, 4, 0b0011> {
  static constexpr const char* kName = "log_beta_ratio";

  TS_INLINE static Domain domain(double a, double b, double n, double m) {
    return domain_of(is_positive(a) && is_positive(b) && is_nonnegative(n) && is_nonnegative(m));
  }

  template <class T>
  TS_INLINE static auto ordinary(T a, T b, T n, T m) {
    return is_moderate(a) && is_moderate(b) && is_moderate_or_zero(n) && is_moderate_or_zero(m);
  }

  template <class T>
  TS_INLINE static BetaPrior<T> terms(T a, T b, T, T) {
    return {a, b};
  }

  template <class T>
  TS_INLINE static T eval(T, T, T n, T m, const BetaPrior<T>& prior, Partials<T, 4>& d) {
    const BetaUpdate<T> table(prior, n, m, n + m);
    const T log_n = log_shifted_ratio(table.z, table.u, table.v.x);
    const T log_m = log_shifted_ratio(table.z, table.v, table.u.x);
    if (d.wants(0) || d.wants(1)) {
      const T common = table.common_partial();
      if (d.wants(0)) d[0] = table.partial_a(common);
      if (d.wants(1)) d[1] = table.partial_b(common);
    }
    if (d.wants(2)) d[2] = -(digamma_rest(table.u, table.z, table.v.x) + log_n);
    if (d.wants(3)) d[3] = -(digamma_rest(table.v, table.z, table.u.x) + log_m);
    const T value = table.prior_powers() - fma(n, log_n, m * log_m) + table.rests().log();
    return select(table.trials == T(0), T(0), value);
  }
};

using Family = OpList<DigammaDiff, LogRisingFactorial, LogBeta, LogChoose, LogBetaRatio>;

}  // namespace ts::gamma_ratios
