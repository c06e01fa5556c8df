#include "../stan_peer.h"

extern "C" {

double neg_binomial_2() {
  return differentiate(stan::math::neg_binomial_2_lpmf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double neg_binomial_2_log() {
  return differentiate(
      stan::math::neg_binomial_2_log_lpmf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double beta_binomial() {
  return differentiate(
      stan::math::beta_binomial_lpmf(counts[0], counts[1], Parameter(reals[2]), Parameter(reals[3])));
}

double glm() {
  const Eigen::Map<const Eigen::MatrixXd> x(reals[1].data(), counts[0].size(), reals[3].size());
  return differentiate(stan::math::neg_binomial_2_log_glm_lpmf(counts[0], x, var(reals[2][0]),
                                                               Parameter(reals[3]), var(reals[4][0])));
}
}
