// The incomplete gamma and beta functions, and the distribution functions that are special cases of them.
#pragma once

#include "core/tail_op.h"
#include "math/incomplete_beta.h"
#include "math/neg_binomial.h"
#include "math/student_quantile.h"
#include "ops/neg_binomial.h"

namespace ts::incomplete {

// Sets the slope of a tail that starts as `factor` x^a, at x = 0. For a <= 2 the slope's own derivatives are
// infinite or one-sided, and are given as NaN.
template <class T, int Reals>
TS_INLINE void start_as_power(EmptyTail<T, Reals>& empty, const T& a, const T& factor) {
  T& slope = empty.partials[Reals - 1];
  slope = a > T(1) ? T(0) : a == T(1) ? factor : factor * T(kInfinity);
  if constexpr (kIsDual<T>) {
    if (a <= T(2)) slope.tangent = kNaN;
  }
}

// P(a, z) and Q(a, z). The kernel z^a e^-z / Gamma(a) is a times a Poisson mass.
struct Gamma : TailOp<Gamma, 0, 2> {
  static constexpr const char* kName = "incomplete_gamma";
  static constexpr int kDirections = 1;

  TS_INLINE static bool is_valid(double a, double z) { return is_positive(a) && z >= 0; }

  template <class T>
  TS_INLINE static auto is_ordinary(T a, T z) {
    return is_moderate(a) && is_moderate(z);
  }

  template <class T>
  TS_INLINE static bool edge(T a, T z, EmptyTail<T, 2>& empty) {
    if (z == T(0)) start_as_power(empty, a, T(1));
    return empty.if_below(z == T(0)) || empty.if_above(z == T(kInfinity));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 2> tail(T a, T z) {
    using J = Jet<T, K>;
    const J shape = J::variable(a, 0);
    const J log_mass = shape.chain(poisson_log_mass(a, z), log_minus_digamma1p(z, Factorial<T>(a)));
    const BetaPoint<T, K> point{shape, J(kInfinity), J(0), J(1), shape, J(z), shape + -z};
    const BetaTail<T, K> tail = beta_tail(point, log_mass, shape);
    return {tail.log.value, tail.is_upper, {tail.log[0], tail.partial_log_odds() / z}};
  }

  // log z - psi(a + 1), with the two logarithms merged.
  template <class T>
  TS_INLINE static T log_minus_digamma1p(const T& z, const Factorial<T>& a) {
    return log_ratio(z, a.shifted, (z - a.x) - T(kShift<T>)) + digamma1p_shortfall(a);
  }
};

// The kernel x^a y^b / B(a, b) is b times the negative binomial mass of b, with precision a and mean a y / x.
template <int K, class T>
TS_INLINE BetaTail<T, K> tail_at_fixed_x(const T& a, const T& b, const T& x, const T& y, const T& mean) {
  using J = Jet<T, K>;
  const NegBinomialMass<T> mass = neg_binomial_mass(b, mean, Factorial<T>(a), K > 0);
  J log_mass = J::variable(a, 0).chain(mass.log_mass, mass.partial_phi_at_odds);
  if constexpr (K > 1) {
    const Factorial<T> second(b), total(a + b);
    const T log_cell = log_ratio(y * total.shifted, second.shifted, ((mean - b) - T(kShift<T>)) * x);
    log_mass.slopes[1] = fma(a, digamma1p_slope(second, total), log_cell) - T(1) / total.x;
  }
  const auto point = BetaPoint<T, K>::at_fixed_x(a, b, x, y, (mean - b) * x);
  return beta_tail(point, log_mass, point.b);
}

// I_x(a, b)
struct Beta : TailOp<Beta, 0, 3> {
  static constexpr const char* kName = "incomplete_beta";
  static constexpr int kDirections = 2;

  TS_INLINE static bool is_valid(double a, double b, double x) {
    return is_positive(a) && is_positive(b) && x >= 0 && x <= 1;
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T a, T b, T x) {
    return is_moderate(a) && is_moderate(b) && is_moderate(x) && x < T(1);
  }

  template <class T>
  TS_INLINE static bool edge(T a, T b, T x, EmptyTail<T, 3>& empty) {
    if (x == T(0)) start_as_power(empty, a, b);
    if (x == T(1)) start_as_power(empty, b, -a);
    return empty.if_below(x == T(0)) || empty.if_above(x == T(1));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 3> tail(T a, T b, T x) {
    const T y = T(1) - x;
    const BetaTail<T, K> tail = tail_at_fixed_x<K>(a, b, x, y, a * y / x);
    return {tail.log.value, tail.is_upper, {tail.log[0], tail.log[1], tail.partial_log_odds() / (x * y)}};
  }
};

// P(X <= n) = I_x(alpha, n + 1), with x = beta / (1 + beta).
struct NegBinomial : TailOp<NegBinomial, 1, 2> {
  static constexpr const char* kName = "neg_binomial_tails";
  static constexpr int kDirections = 1;

  TS_INLINE static bool is_valid(double n, double alpha, double beta) {
    return !is_nan(n) && is_positive(alpha) && beta > 0;
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T n, T alpha, T beta) {
    return is_moderate_count(n) && is_moderate(alpha) && is_moderate(beta);
  }

  template <class T>
  TS_INLINE static bool edge(T n, T, T beta, EmptyTail<T, 2>& empty) {
    return empty.if_below(n < T(0)) || empty.if_above(n == T(kInfinity) || beta == T(kInfinity));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 2> tail(T n, T alpha, T beta) {
    const T y = T(1) / (T(1) + beta);
    const BetaTail<T, K> tail = tail_at_fixed_x<K>(alpha, floor(n) + T(1), beta * y, y, alpha / beta);
    return {tail.log.value, tail.is_upper, {tail.log[0], tail.partial_log_odds() / beta}};
  }
};

// P(X <= n) = I_x(phi, n + 1), with x = phi / (mu + phi).
struct NegBinomial2 : TailOp<NegBinomial2, 1, 2> {
  static constexpr const char* kName = "neg_binomial_2_tails";
  static constexpr int kDirections = 1;

  TS_INLINE static bool is_valid(double n, double mu, double phi) {
    return !is_nan(n) && is_nonnegative(mu) && phi > 0;
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T n, T mu, T phi) {
    return is_moderate_count(n) && is_moderate(mu) && is_moderate_or_infinite(phi);
  }

  // To second order in mu, P(X > 0) = mu - v mu^2 / 2 and P(X > 1) = v mu^2 / 2, with v = 1 + 1 / phi.
  template <class T>
  TS_INLINE static bool edge(T n, T mu, T phi, EmptyTail<T, 2>& empty) {
    if (n >= T(0) && n < T(2) && mu == T(0)) {
      const T pairs = mu + mu / phi;
      empty.partials[0] = n < T(1) ? T(1) - pairs : pairs;
      if (n < T(1)) empty.value = mu;
    }
    return empty.if_below(n < T(0)) || empty.if_above(n == T(kInfinity) || mu == T(0));
  }

  template <int K, class T>
  TS_OUTLINE static Tail<T, 2> tail(T n, T mu, T phi) {
    using J = Jet<T, K>;
    const J a = J::variable(phi, 0), b(floor(n) + T(1));
    const NegBinomialMass<T> mass = neg_binomial_mass(b.value, mu, Factorial<T>(phi), K > 0);
    const BetaTail<T, K> tail =
        beta_tail(BetaPoint<T, K>::at_fixed_mean(a, b, mu), a.chain(mass.log_mass, mass.partial_phi), b);
    return {tail.log.value, tail.is_upper, {-tail.partial_log_odds() / mu, tail.log[0]}};
  }
};

// NegBinomial2 with the mean scale e^eta, which may be beyond a double's range. The classes use it for a log
// mean, with a scale of 1, and for log odds, with a scale of phi.
struct NegBinomial2Scaled : TailOp<NegBinomial2Scaled, 1, 3> {
  static constexpr const char* kName = "neg_binomial_2_scaled_tails";
  static constexpr int kDirections = NegBinomial2::kDirections;

  TS_INLINE static bool is_valid(double n, double scale, double eta, double phi) {
    return NegBinomial2::is_valid(n, scale, phi) && eta < kInfinity;
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T n, T scale, T eta, T phi) {
    return magnitude(eta) < T(200) && NegBinomial2::is_ordinary(n, scale * exp(eta), phi);
  }

  template <class T>
  TS_INLINE static bool edge(T n, T scale, T eta, T phi, EmptyTail<T, 3>& empty) {
    const T power = exp(eta), mu = scale * power;
    EmptyTail<T, 2> plain;
    const bool is_edge = NegBinomial2::edge(n, mu, phi, plain);
    empty.is_upper = plain.is_upper, empty.value = plain.value;
    empty.partials[0] = plain.partials[0] * power, empty.partials[1] = plain.partials[0] * mu;
    return is_edge;
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 3> tail(T n, T scale, T eta, T phi) {
    const neg_binomial::LinearTails<T> far(floor(n) + T(1), eta, phi);
    const T mu = scale * far.power;
    const Tail<T, 2> plain = NegBinomial2::tail<K>(n, mu, phi);
    const T in_eta = plain.partials[0] * mu;
    return {
        far.value(plain.log), plain.is_upper, {in_eta / scale, in_eta, far.partial_phi(plain.partials[1])}};
  }
};

// With t = (y - mu) / sigma and s = |t|, the tail beyond t is I_x(nu / 2, 1/2) / 2 with x = nu / (nu + s^2),
// and the kernel is s times the density.
struct StudentT : TailOp<StudentT, 0, 4> {
  static constexpr const char* kName = "student_t_tails";
  static constexpr int kDirections = 1;

  TS_INLINE static bool is_valid(double y, double nu, double mu, double sigma) {
    return !is_nan(y) && nu > 0 && abs(mu) < kInfinity && is_positive(sigma);
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T y, T nu, T mu, T sigma) {
    return magnitude(y - mu) <= sigma * T(0x1p75) && is_moderate_or_infinite(nu) && is_moderate(sigma);
  }

  template <class T>
  TS_INLINE static bool edge(T y, T, T, T, EmptyTail<T, 4>& empty) {
    return empty.if_below(y == T(-kInfinity)) || empty.if_above(y == T(kInfinity));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 4> tail(T y, T nu, T mu, T sigma) {
    using J = Jet<T, K>;
    const T half = T(0.5), t = (y - mu) / sigma, s = magnitude(t);
    const StudentDensity<T> density(s * s, nu, half, StudentPeak<T>(nu, half));
    const J freedom = J::variable(nu, 0),
            log_density = freedom.chain(density.log_density, density.partial_nu);
    const auto point = BetaPoint<T, K>::at_fixed_mean(freedom * half, J(0.5), half * s * s);
    const BetaTail<T, K> beta = beta_tail(point, log_density, J(s));

    // Near the centre beta_tail gives the mass between -s and s. It is taken without a logarithm, which keeps
    // it smooth through s = 0.
    const J height = exp(log_density), near = (height * beta.ratio * -s + T(1)) * half;
    const J log_tail = select(beta.is_upper, log(near), beta.log + T(-0.6931471805599453));
    const T hazard = select(beta.is_upper, height.value / near.value, T(2) / (s * beta.ratio.value)) / sigma;
    const auto is_upper = t >= T(0);
    const T in_mu = select(is_upper, hazard, -hazard);
    return {log_tail.value, is_upper, {-in_mu, log_tail[0], in_mu, in_mu * t}};
  }
};

// The inverse of that cdf. Its partials are the implicit function's.
struct StudentQuantile : Op<0, 4> {
  static constexpr const char* kName = "student_t_quantile";
  static constexpr bool kIsIterative = true;

  TS_INLINE static Domain domain(double p, double nu, double mu, double sigma) {
    return domain_of(p >= 0 && p <= 1 && StudentT::is_valid(0, nu, mu, sigma));
  }

  // The standard quantile is then below 2^67.
  template <class T>
  TS_INLINE static auto ordinary(T p, T nu, T mu, T sigma) {
    const T q = smaller(p, T(1) - p);
    return is_moderate(q) && q + q > exp(T(-45) * nu) && StudentT::is_ordinary(mu, nu, mu, sigma);
  }

  template <class T>
  TS_INLINE static T eval(T p, T nu, T mu, T sigma, Partials<T, 4>& d) {
    const T side = select(p < T(0.5), T(-1), T(1)), q = select(p < T(0.5), p, T(1) - p);
    const T s = beyond(q, nu), value = fma(side * sigma, s, mu);
    d[2] = T(1);
    if constexpr (kIsWide<T>) {
      if (magnitude(value) > T(0x1.fffffffffffffp1023)) return side * T(kInfinity);
    }
    if (d.wants(0) || d.wants(1)) {
      const Array<T, 2> slopes = slopes_of(s, q, nu);
      d[0] = -sigma * slopes[0], d[1] = side * sigma * slopes[1];
    }
    d[3] = side * s;
    return value;
  }

 private:
  template <class T>
  TS_OUTLINE static T beyond(const T& q, const T& nu) {
    const auto survival_at = [&](const T& s) {
      const Tail<T, 4> tail = StudentT::tail<0>(s, nu, T(0), T(1));
      return Survival<T>{tail.log, tail.partials[2]};
    };
    const T start = student_quantile_bound(q, nu);
    if constexpr (kIsWide<T>) {  // no scale brings 2^3000 back into a double's range
      if (q == T(0) || !(start < T(0x1p1000) * T(0x1p1000) * T(0x1p1000))) return T(kInfinity);
    }
    return student_quantile(q, nu, start, survival_at);
  }

  template <class T>
  TS_INLINE static Dual<T> beyond(const Dual<T>& q, const Dual<T>& nu) {
    const T s = beyond(q.value, nu.value);
    if constexpr (kIsWide<T>) {
      if (s == T(kInfinity)) return kInfinity;
    }
    const Array<T, 2> slopes = slopes_of(s, q.value, nu.value);
    return {s, fma(slopes[0], q.tangent, slopes[1] * nu.tangent)};
  }

  // Of s, in q and nu.
  template <class T>
  TS_OUTLINE static Array<T, 2> slopes_of(const T& s, const T& q, const T& nu) {
    const Tail<T, 4> tail = StudentT::tail<1>(s, nu, T(0), T(1));
    return {{T(-1) / (tail.partials[2] * q), tail.partials[1] / tail.partials[2]}};
  }
};

// P(X > n) = n! alpha! / (n + alpha)!
struct YuleSimon : TailOp<YuleSimon, 1, 1> {
  static constexpr const char* kName = "yule_simon_tails";
  static constexpr int kDirections = 1;

  TS_INLINE static bool is_valid(double n, double alpha) { return !is_nan(n) && is_positive(alpha); }

  template <class T>
  TS_INLINE static auto is_ordinary(T n, T alpha) {
    return n >= T(1) && is_moderate_count(n) && is_moderate(alpha);
  }

  template <class T>
  TS_INLINE static bool edge(T n, T, EmptyTail<T, 1>& empty) {
    return empty.if_below(n < T(1)) || empty.if_above(n == T(kInfinity));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 1> tail(T count, T alpha) {
    const T n = floor(count), one = T(1);
    // The tail is symmetric in n and alpha. With the smaller as the offset, the terms do not cancel.
    const T offset = smaller(n, alpha), base = larger(n, alpha) + one;
    const T log_tail = -log_scaled_multiset(base, offset, base + offset + T(kShift<T>));
    const T partial =
        K > 0 ? -digamma_diff(Factorial<T>(alpha + one), Factorial<T>(alpha + one + n), n) : T(0);
    return {log_tail, one == one, {partial}};
  }
};

using Family =
    OpList<Gamma, Beta, NegBinomial, NegBinomial2, NegBinomial2Scaled, StudentT, StudentQuantile, YuleSimon>;

}  // namespace ts::incomplete
