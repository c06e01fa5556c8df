// Samplers. The first argument of each is a random integer below 2^53, which alone decides the draw.
#pragma once

#include "core/op.h"
#include "math/random.h"

namespace ts::samplers {

struct NegBinomial2Log : ScalarOp<3> {
  static constexpr const char* kName = "neg_binomial_2_log_rng";

  TS_INLINE static Domain domain(double, double eta, double phi) {
    return domain_of(eta < kInfinity && (phi > 0 || (phi == 0 && eta == -kInfinity)));
  }

  TS_INLINE static double on_doubles(double key, double eta, double phi) {
    Random random{uint64_t(key)};
    return eta == -kInfinity ? 0 : draw_poisson(random, ::exp(eta + draw_log_unit_gamma(random, phi)));
  }
};

struct BetaBinomial : ScalarOp<4> {
  static constexpr const char* kName = "beta_binomial_rng";

  TS_INLINE static Domain domain(double, double trials, double alpha, double beta) {
    return domain_of(is_nonnegative(trials) && trials == floor(trials) && is_positive(alpha) &&
                     is_positive(beta));
  }

  TS_INLINE static double on_doubles(double key, double trials, double alpha, double beta) {
    Random random{uint64_t(key)};
    return draw_binomial(random, trials, draw_beta_logit(random, alpha, beta));
  }
};

struct BetaNegBinomial : ScalarOp<4> {
  static constexpr const char* kName = "beta_neg_binomial_rng";

  TS_INLINE static Domain domain(double, double r, double alpha, double beta) {
    return domain_of(is_positive(r) && is_positive(alpha) && is_positive(beta));
  }

  TS_INLINE static double on_doubles(double key, double r, double alpha, double beta) {
    Random random{uint64_t(key)};
    const double log_odds = -draw_beta_logit(random, alpha, beta);
    return draw_poisson(random, ::exp(::log(r) + log_odds + draw_log_unit_gamma(random, r)));
  }
};

// Geometric on 1, 2, ... with the chance e^-w, where w is exponential with the rate alpha.
struct YuleSimon : ScalarOp<2> {
  static constexpr const char* kName = "yule_simon_rng";

  TS_INLINE static Domain domain(double, double alpha) { return domain_of(is_positive(alpha)); }

  TS_INLINE static double on_doubles(double key, double alpha) {
    Random random{uint64_t(key)};
    const double w = -::log(random.uniform()) / alpha;
    const double log_failure = w < 1 ? ::log(-::expm1(-w)) : ::log1p(-::exp(-w));
    return 1 + ::floor(::log(random.uniform()) / log_failure);
  }
};

using Family = OpList<NegBinomial2Log, BetaBinomial, BetaNegBinomial, YuleSimon>;

}  // namespace ts::samplers
