// Samplers. The first argument of each is a random integer below 2^53, which alone decides the draw.
#pragma once

#include "core/op.h"
#include "math/random.h"
#include "ops/incomplete.h"

namespace ts::samplers {

template <class T>
TS_INLINE auto is_shape(T x) {
  return x > T(0) && x < T(kInfinity);
}

// A law whose draws have no derivatives and need no Wide numbers. It has is_valid(...), a mask, and
// draw(random, ...).
template <class Law, int Parameters, class = std::make_integer_sequence<int, Parameters>>
struct PlainSampler;

template <class Law, int Parameters, int... I>
struct PlainSampler<Law, Parameters, std::integer_sequence<int, I...>> : Op<1 + Parameters, 0> {
  static constexpr bool kIsIterative = true;

  template <class T, int>
  using Each = T;

  TS_INLINE static Domain domain(double, Each<double, I>... x) { return domain_of(Law::is_valid(x...)); }

  template <class T>
  TS_INLINE static auto ordinary(T, Each<T, I>... x) {
    return Law::is_valid(x...);
  }

  template <class T>
  TS_INLINE static T eval(T key, Each<T, I>... x, Partials<T, 0>&) {
    if constexpr (kIsWide<T>) {
      return T(kNaN);  // every valid element is ordinary
    } else {
      return Law::draw(Random<T>(key), x...);
    }
  }
};

struct NegBinomial2Log : PlainSampler<NegBinomial2Log, 2> {
  static constexpr const char* kName = "neg_binomial_2_log_rng";

  template <class T>
  TS_INLINE static auto is_valid(T eta, T phi) {
    return eta < T(kInfinity) && (phi > T(0) || (phi == T(0) && eta == T(-kInfinity)));
  }

  template <class T>
  TS_INLINE static T draw(Random<T> random, T eta, T phi) {
    const T mean = exp(eta + draw_log_unit_gamma(random.fork(), phi));
    return draw_poisson(random, select(eta == T(-kInfinity), T(0), mean));
  }
};

struct BetaBinomial : PlainSampler<BetaBinomial, 3> {
  static constexpr const char* kName = "beta_binomial_rng";

  template <class T>
  TS_INLINE static auto is_valid(T trials, T alpha, T beta) {
    return trials >= T(0) && trials < T(kInfinity) && trials == floor(trials) && is_shape(alpha) &&
           is_shape(beta);
  }

  template <class T>
  TS_INLINE static T draw(Random<T> random, T trials, T alpha, T beta) {
    const T logit = draw_beta_logit(random.fork(), alpha, beta);
    return draw_binomial(random, trials, logit);
  }
};

struct BetaNegBinomial : PlainSampler<BetaNegBinomial, 3> {
  static constexpr const char* kName = "beta_neg_binomial_rng";

  template <class T>
  TS_INLINE static auto is_valid(T r, T alpha, T beta) {
    return is_shape(r) && is_shape(alpha) && is_shape(beta);
  }

  template <class T>
  TS_INLINE static T draw(Random<T> random, T r, T alpha, T beta) {
    const T log_odds = -draw_beta_logit(random.fork(), alpha, beta);
    const T mean = exp(logarithm(r) + log_odds + draw_log_unit_gamma(random.fork(), r));
    return draw_poisson(random, mean);
  }
};

// Geometric on 1, 2, ... with the chance e^-w, where w is exponential with the rate alpha.
struct YuleSimon : PlainSampler<YuleSimon, 1> {
  static constexpr const char* kName = "yule_simon_rng";

  template <class T>
  TS_INLINE static auto is_valid(T alpha) {
    return is_shape(alpha);
  }

  template <class T>
  TS_INLINE static T draw(Random<T> random, T alpha) {
    const Exponential<T> chance(-random.exponential() / alpha);
    // No exponential draw reaches 40, so any failure rarer than e^-40 gives 1 alike.
    const T failure = larger(-chance.minus_one(), T(1e-20));
    return T(1) + floor(random.exponential() / abs(log_ratio(failure, T(1), -chance.value())));
  }
};

// The draws that follow are smooth in their parameters. Bailey's polar form of a t variate with nu degrees
// of freedom is sqrt(nu (e^a - 1)) sine, with a = 2 exponential / nu.
struct StudentT : Op<1, 3> {
  static constexpr const char* kName = "student_t_rng";
  static constexpr bool kIsIterative = true;  // a key needs double

  TS_INLINE static Domain domain(double, double nu, double mu, double sigma) {
    return domain_of(nu > 0 && abs(mu) < kInfinity && is_positive(sigma));
  }

  // An exponential draw is below 37, so e^(a / 2) stays in range.
  template <class T>
  TS_INLINE static auto ordinary(T, T nu, T mu, T sigma) {
    return nu >= T(0.125) && is_moderate_or_infinite(nu) && magnitude(mu) < T(kInfinity) &&
           is_moderate(sigma);
  }

  template <class T>
  TS_INLINE static T eval(T key, T nu, T mu, T sigma, Partials<T, 3>& d) {
    const auto [exponential, sine] = draw_polar(key);
    const T half = exponential / nu;
    const Exponential<T> decay(-(half + half));
    const T t = sine * sqrt((exponential + exponential) * decay.chord()) * exp(half);
    if (d.wants(0))
      d[0] = select(nu == T(kInfinity), T(0),
                    sigma * t * decay.minus_linear() / ((nu + nu) * decay.minus_one()));
    d[1] = T(1), d[2] = t;
    return fma(sigma, t, mu);
  }
};

// log(G / a) for a G that is Gamma(a), and can underflow. It is B e^(-exponential / a) for a B that is
// Gamma(a + 1). B moves with a as the quantile at which it lies does.
struct LogUnitGamma : Op<1, 1> {
  static constexpr const char* kName = "log_unit_gamma_rng";
  static constexpr bool kIsIterative = true;

  TS_INLINE static Domain domain(double, double a) { return domain_of(is_positive(a)); }

  template <class T>
  TS_INLINE static auto ordinary(T, T a) {
    return is_moderate(a);
  }

  template <class T>
  TS_INLINE static T eval(T key, T a, Partials<T, 1>& d) {
    const T shape = a + T(1), log = boosted(key, shape), fall = draw_polar(key).exponential / a;
    if (d.wants(0)) d[0] = slope_of(log, shape) + (fall - T(1) / shape) / a;
    return log + log_ratio(shape, a, T(1)) - fall;
  }

 private:
  // log(B / shape)
  template <class T>
  TS_INLINE static T boosted(const T& key, const T& shape) {
    if constexpr (kIsDual<T>) {
      const auto log = boosted(key.value, shape.value);
      return {log, slope_of(log, shape.value) * shape.tangent};
    } else if constexpr (kIsWide<T>) {
      return boosted(double(key), double(shape));
    } else {
      return draw_log_unit_gamma(Random<T>(key).after(T(1)).fork(), shape);
    }
  }

  // At a large shape the quantile's slope cancels against 1 / shape, and Wilson and Hilferty's form of it,
  // B / shape = (1 - 1 / (9 shape) + z / (3 sqrt(shape)))^3, is the more exact.
  template <class T>
  TS_OUTLINE static T slope_of(const T& log, const T& shape) {
    const auto is_large = shape > T(1e9);
    const T moderate = select(is_large, T(1), shape), draw = moderate * exp(log);
    const Tail<T, 2> tail = incomplete::Gamma::tail<1>(moderate, draw);
    const Exponential<T> root(log * T(1. / 3));
    const T asymptote = (T(1. / 6) / shape - T(1.5) * root.minus_one()) / (shape * root.value());
    return select(is_large, asymptote, -tail.partials[0] / (tail.partials[1] * draw) - T(1) / shape);
  }
};

// A multivariate t variate is mu + L z / sqrt(G / h), where z is normal and G is Gamma(h) with h = nu / 2.
// Its three steps follow, and all that a row draws here comes from one key.

// The coordinate of z at a position from 1 on.
struct NormalCoordinate : PlainSampler<NormalCoordinate, 1> {
  static constexpr const char* kName = "normal_coordinate_rng";

  template <class T>
  TS_INLINE static auto is_valid(T position) {
    return position >= T(1) && position < T(0x1p50);
  }

  template <class T>
  TS_INLINE static T draw(Random<T> random, T position) {
    return random.after(position + position).normal();
  }
};

// (h / G)^(1/4), which overflows only long after any variate does.
struct RootOfStretch : Op<1, 1> {
  static constexpr const char* kName = "student_t_stretch_rng";
  static constexpr bool kIsIterative = true;

  TS_INLINE static Domain domain(double, double nu) { return domain_of(nu > 0); }

  template <class T>
  TS_INLINE static auto ordinary(T, T nu) {
    return nu >= T(0.125) && is_moderate_or_infinite(nu);
  }

  template <class T>
  TS_INLINE static T eval(T key, T nu, Partials<T, 1>& d) {
    const auto is_normal = nu == T(kInfinity);
    const T log = LogUnitGamma::eval(key, select(is_normal, T(1), T(0.5) * nu), d),
            root = exp(T(-0.25) * log);
    d[0] = select(is_normal, T(0), T(-0.125) * root * d[0]);
    return select(is_normal, T(1), root);
  }
};

// Takes L z in a unit for each coordinate, which keeps that product from overflowing.
struct MultiStudentT : Op<1, 3> {
  static constexpr const char* kName = "multi_student_t_from_draws";

  TS_INLINE static Domain domain(double unit, double direction, double root, double mu) {
    return domain_of(is_positive(unit) && !is_nan(direction) && root >= 0 && abs(mu) < kInfinity);
  }

  template <class T>
  TS_INLINE static auto ordinary(T unit, T direction, T root, T mu) {
    return is_moderate(unit) && magnitude(direction) < T(0x1p30) && is_moderate(root) &&
           magnitude(mu) < T(kInfinity);
  }

  template <class T>
  TS_INLINE static T eval(T unit, T direction, T root, T mu, Partials<T, 3>& d) {
    d[0] = unit * root * root, d[1] = T(2) * (unit * root) * direction, d[2] = T(1);
    return fma(d[0], direction, mu);
  }
};

// y with the density sech(y)^(2 b). Then sinh y is a t variate with 2 b degrees of freedom, over sqrt(2 b).
// Dividing by e^(a / 2) inside the asinh keeps it from overflowing.
struct PartialCorrelation : Op<1, 1> {
  static constexpr const char* kName = "partial_correlation_rng";
  static constexpr bool kIsIterative = true;  // a key needs double

  TS_INLINE static Domain domain(double, double b) { return domain_of(is_positive(b)); }

  template <class T>
  TS_INLINE static auto ordinary(T, T b) {
    return is_moderate(b);
  }

  template <class T>
  TS_INLINE static T eval(T key, T b, Partials<T, 1>& d) {
    const auto [exponential, sine] = draw_polar(key);
    const T a = exponential / b;
    const Exponential<T> decay(-a);
    const T rise = -decay.minus_one(), root = sqrt(rise), side = magnitude(sine) * root;
    const T hypotenuse = sqrt(fma(side, side, decay.value()));
    const T gap = side - rise * fma(-sine, sine, T(1)) / (hypotenuse + T(1));
    const T size = fma(T(0.5), a, log_ratio(side + hypotenuse, T(1), gap));
    if (d.wants(0)) d[0] = T(-0.5) * sine * a / (b * root * hypotenuse);
    return select(sine < T(0), -size, size);
  }
};

using Family = OpList<NegBinomial2Log, BetaBinomial, BetaNegBinomial, YuleSimon, StudentT, LogUnitGamma,
                      NormalCoordinate, RootOfStretch, MultiStudentT, PartialCorrelation>;

}  // namespace ts::samplers
