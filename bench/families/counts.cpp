#include "../stan_peer.h"

extern "C" {

double neg_binomial_2_lpmf() {
  return differentiate(stan::math::neg_binomial_2_lpmf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double neg_binomial_2_log_lpmf() {
  return differentiate(
      stan::math::neg_binomial_2_log_lpmf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double beta_binomial_lpmf() {
  return differentiate(
      stan::math::beta_binomial_lpmf(counts[0], counts[1], Parameter(reals[2]), Parameter(reals[3])));
}

double neg_binomial_lpmf() {
  return differentiate(stan::math::neg_binomial_lpmf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double beta_neg_binomial_lpmf() {
  return differentiate(stan::math::beta_neg_binomial_lpmf(counts[0], Parameter(reals[1]), Parameter(reals[2]),
                                                          Parameter(reals[3])));
}

double yule_simon_lpmf() {
  return differentiate(stan::math::yule_simon_lpmf(counts[0], Parameter(reals[1])));
}

double dirichlet_multinomial_lpmf() {
  const int size = counts[2][0];
  var total = 0;
  for (auto row = counts[0].begin(); row != counts[0].end(); row += size) {
    const Eigen::Matrix<var, -1, 1> alpha = reals[1].segment(row - counts[0].begin(), size);
    total += stan::math::dirichlet_multinomial_lpmf(std::vector<int>(row, row + size), alpha);
  }
  return differentiate(total);
}

double neg_binomial_2_log_glm_lpmf() {
  const Eigen::Map<const Eigen::MatrixXd> x(reals[1].data(), counts[0].size(), reals[3].size());
  return differentiate(stan::math::neg_binomial_2_log_glm_lpmf(counts[0], x, var(reals[2][0]),
                                                               Parameter(reals[3]), var(reals[4][0])));
}

double neg_binomial_lcdf() {
  return differentiate(stan::math::neg_binomial_lcdf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double neg_binomial_2_lcdf() {
  using Vector = Eigen::Matrix<var, Eigen::Dynamic, 1>;
  return differentiate(stan::math::neg_binomial_2_lcdf(counts[0], Vector(reals[1]), Vector(reals[2])));
}

double beta_binomial_lcdf() {
  return differentiate(
      stan::math::beta_binomial_lcdf(counts[0], counts[1], Parameter(reals[2]), Parameter(reals[3])));
}
}
