#include "../stan_peer.h"

extern "C" {

double gamma_p() {
  var total = 0;
  for (int i = 0; i < reals[0].size(); ++i) total += stan::math::gamma_p(var(reals[0][i]), var(reals[1][i]));
  return differentiate(total);
}

double neg_binomial_lcdf() {
  return differentiate(stan::math::neg_binomial_lcdf(counts[0], Parameter(reals[1]), Parameter(reals[2])));
}

double neg_binomial_2_lcdf() {
  using Vector = Eigen::Matrix<var, Eigen::Dynamic, 1>;
  return differentiate(stan::math::neg_binomial_2_lcdf(counts[0], Vector(reals[1]), Vector(reals[2])));
}

double student_t_lcdf() {
  return differentiate(stan::math::student_t_lcdf(Parameter(reals[0]), Parameter(reals[1]),
                                                  Parameter(reals[2]), Parameter(reals[3])));
}

double beta_binomial_lcdf() {
  return differentiate(
      stan::math::beta_binomial_lcdf(counts[0], counts[1], Parameter(reals[2]), Parameter(reals[3])));
}
}
