// The negative binomial in each of its parameterisations, and with extra zeros.
#pragma once

#include "core/op.h"
#include "math/neg_binomial.h"
#include "math/zero_inflation.h"

namespace ts::neg_binomial {

// A mean enters no long product, so it is ordinary well beyond the moderate sizes: networks put out tiny
// ones.
template <class T>
TS_INLINE auto is_ordinary_mean(T mu, T n) {
  return (mu >= T(kIsSingle<T> ? 0x1p-60 : 0x1p-300) && mu <= T(kIsSingle<T> ? 0x1p60 : 0x1p300)) ||
         (mu == T(0) && n == T(0));
}

template <class T>
TS_INLINE auto is_ordinary_log_mean(T eta, T n) {
  return (eta >= T(kIsSingle<T> ? -41 : -207) && eta <= T(kIsSingle<T> ? 41 : 207)) ||
         (eta == T(-kInfinity) && n == T(0));
}

// e^eta, for a log mean or log odds. Once that is thousands of octaves from any other double, the log mass is
// linear in eta to rounding, with the slope n below and -phi above. That goes on where even a Wide would not.
template <class T>
struct LinearTails {
  T power, below = T(0), above = T(0), shape;

  TS_INLINE LinearTails(T n, T eta, T phi) : shape(phi) {
    if constexpr (kIsWide<T>) {
      const T limit = T(4000);
      if (eta < -limit && n > T(0)) below = n * (eta + limit), eta = -limit;
      if (eta > limit && phi < T(kInfinity)) above = eta - limit, eta = limit;
    }
    power = exp(eta);
  }

  TS_INLINE T value(T at_power) const {
    if constexpr (kIsWide<T>) at_power = above > T(0) ? at_power - shape * above : at_power + below;
    return at_power;
  }
  TS_INLINE T partial_phi(T at_power) const { return kIsWide<T> ? at_power - above : at_power; }
};

// An op whose shared terms are the Factorial of its real argument `Shape`.
template <int Reals, int Shape>
struct NegBinomialOp : Op<1, Reals, 2u << Shape> {
  static constexpr bool kQuickAtZero = true, kRunsOnPairs = true;

  template <class T>
  TS_INLINE static NegBinomialRests<T> count_terms(T n, const Factorial<T>& shape, unsigned wanted) {
    return {n, shape, bool((wanted >> Shape) & 1)};
  }
};

// The variance is mu + mu^2 / phi.
struct MeanAndPrecisionOp : NegBinomialOp<2, 1> {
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
    return is_moderate_count(n) && is_ordinary_mean(mu, n) && is_moderate_or_infinite(phi);
  }

  template <class T, class Shape>
  TS_INLINE static T eval(T n, T mu, T, const Shape& shape, Partials<T, 2>& d) {
    const NegBinomialMass<T> mass = neg_binomial_mass(n, mu, shape, d.wants(1));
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
    return is_moderate_count(n) && is_ordinary_log_mean(eta, n) && is_moderate_or_infinite(phi);
  }

  template <class T, class Shape>
  TS_INLINE static T eval(T n, T eta, T phi, const Shape& shape, Partials<T, 2>& d) {
    const LinearTails<T> tails(n, eta, phi);
    const NegBinomialMass<T> mass = neg_binomial_mass(n, tails.power, shape, d.wants(1));
    d[0] = mass.p * (n - tails.power);
    d[1] = tails.partial_phi(mass.partial_phi);
    return tails.value(mass.log_mass);
  }
};

// The forms by a shape and one more parameter x, which fixes the odds q / p; the mean is the shape times the
// odds. The partial in the log odds is (n - mu) / (1 + odds), and each Form turns that into the one in x.
template <class Form>
struct ShapeAndOddsOp : NegBinomialOp<2, 0> {
  TS_INLINE static Domain domain(double n, double shape, double x) {
    const bool valid_shape = is_positive(shape) || (Form::kTakesNoSuccesses && shape == 0);
    return domain_of(!is_nan(n) && valid_shape && Form::is_valid(x),
                     is_nonnegative(n) && (n == 0 || (shape > 0 && x != Form::kNoOdds)));
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T shape, T x) {
    return is_moderate_count(n) && is_moderate(shape) &&
           (Form::is_ordinary(x) || (x == T(Form::kNoOdds) && n == T(0)));
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T, T shape, T) {
    return Factorial<T>(shape);
  }

  // Sets the partial in the shape.
  template <class T, class Shape>
  TS_INLINE static T log_mass(T n, const Shape& shape, T odds, Partials<T, 2>& d) {
    if constexpr (kIsWide<T>) {
      if (shape.x == T(0)) {  // p^shape at n = 0
        d[0] = -log_ratio(T(1) + odds, T(1), odds);
        return T(0);
      }
    }
    const NegBinomialMass<T> mass = neg_binomial_mass(n, shape.x * odds, shape, d.wants(0));
    d[0] = mass.partial_phi_at_odds;
    return mass.log_mass;
  }
};

// Stan's neg_binomial: the odds are 1 / beta.
struct ByRate : ShapeAndOddsOp<ByRate> {
  static constexpr const char* kName = "neg_binomial_lpmf";
  static constexpr bool kTakesNoSuccesses = false;
  static constexpr double kNoOdds = kInfinity;

  TS_INLINE static bool is_valid(double beta) { return beta > 0; }

  template <class T>
  TS_INLINE static auto is_ordinary(T beta) {
    return is_moderate(beta);
  }

  template <class T, class Shape>
  TS_INLINE static T eval(T n, T alpha, T beta, const Shape& shape, Partials<T, 2>& d) {
    const T odds = T(1) / beta;
    if (d.wants(1)) d[1] = fma(alpha, odds, -n) / (T(1) + beta);
    return log_mass(n, shape, odds, d);
  }
};

// torch's NegativeBinomial, by q.
struct ByProbs : ShapeAndOddsOp<ByProbs> {
  static constexpr const char* kName = "neg_binomial_probs_lpmf";
  static constexpr bool kTakesNoSuccesses = true;
  static constexpr double kNoOdds = 0;

  TS_INLINE static bool is_valid(double q) { return q >= 0 && q < 1; }

  template <class T>
  TS_INLINE static auto is_ordinary(T q) {
    return is_moderate(q) && q < T(1);
  }

  template <class T, class Shape>
  TS_INLINE static T eval(T n, T successes, T q, const Shape& shape, Partials<T, 2>& d) {
    const T inverse_p = T(1) / (T(1) - q);
    if (d.wants(1)) d[1] = fma(-successes, inverse_p, select(n == T(0), T(0), n / q));
    return log_mass(n, shape, q * inverse_p, d);
  }
};

// torch's NegativeBinomial, by the log odds.
struct ByLogits : ShapeAndOddsOp<ByLogits> {
  static constexpr const char* kName = "neg_binomial_logits_lpmf";
  static constexpr bool kTakesNoSuccesses = true;
  static constexpr double kNoOdds = -kInfinity;

  TS_INLINE static bool is_valid(double logit) { return logit < kInfinity; }

  template <class T>
  TS_INLINE static auto is_ordinary(T logit) {
    return logit >= T(kIsSingle<T> ? -20 : -103) && logit <= T(kIsSingle<T> ? 20 : 103);
  }

  template <class T, class Shape>
  TS_INLINE static T eval(T n, T successes, T logit, const Shape& shape, Partials<T, 2>& d) {
    const LinearTails<T> tails(n, logit, successes);
    if (d.wants(1)) d[1] = fma(-successes, tails.power, n) / (T(1) + tails.power);
    const T value = log_mass(n, shape, tails.power, d);
    d[0] = tails.partial_phi(d[0]);
    return tails.value(value);
  }
};

// An extra zero with the chance sigmoid(gate), and otherwise a count from Plain.
template <class Plain>
struct ZeroInflated : NegBinomialOp<3, 1> {
  TS_INLINE static Domain domain(double n, double mean, double phi, double gate) {
    return gate < kInfinity ? Plain::domain(n, mean, phi) : Domain::kInvalid;
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T mean, T phi, T gate) {
    return Plain::ordinary(n, mean, phi) && gate < T(kInfinity);
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T, T, T phi, T) {
    return Factorial<T>(phi);
  }

  template <class T, class Shape>
  TS_INLINE static T eval(T n, T mean, T phi, T gate, const Shape& shape, Partials<T, 3>& d) {
    Partials<T, 2> plain(d.wanted);
    const InflatedMass<T> mass = zero_inflate(n == T(0), Plain::eval(n, mean, phi, shape, plain), gate);
    d[0] = mass.plain_share * plain[0];
    d[1] = mass.plain_share * plain[1];
    d[2] = mass.partial_gate;
    return mass.log_mass;
  }
};

struct ZeroInflated2 : ZeroInflated<Lpmf2> {
  static constexpr const char* kName = "zero_inflated_neg_binomial_2_lpmf";
};

struct ZeroInflated2Log : ZeroInflated<Lpmf2Log> {
  static constexpr const char* kName = "zero_inflated_neg_binomial_2_log_lpmf";
};

using Family = OpList<Lpmf2, Lpmf2Log, ByRate, ByProbs, ByLogits, ZeroInflated2, ZeroInflated2Log>;

}  // namespace ts::neg_binomial
