// Samplers. The first argument of each is a random integer below 2^53, which alone decides the draw.
#pragma once

#include "core/op.h"
#include "math/random.h"

namespace ts::samplers {

struct NegBinomial2Log : ScalarOp<3> {
  static constexpr const char* kName = "neg_binomial_2_log_rng";

  TS_INLINE static Domain domain(double, double eta, double phi) {
    return domain_of(eta < kInfinity && phi > 0);
  }

  TS_INLINE static double on_doubles(double key, double eta, double phi) {
    Random random{uint64_t(key)};
    return draw_poisson(random, ::exp(eta + draw_log_unit_gamma(random, phi)));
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

using Family = OpList<NegBinomial2Log, BetaBinomial>;

}  // namespace ts::samplers
