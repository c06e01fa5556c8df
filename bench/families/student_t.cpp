#include "../stan_peer.h"

extern "C" {

double student_t_lpdf() {
  return differentiate(
      stan::math::student_t_lpdf(reals[0], Parameter(reals[1]), Parameter(reals[2]), Parameter(reals[3])));
}

double student_t_lcdf() {
  return differentiate(
      stan::math::student_t_lcdf(reals[0], Parameter(reals[1]), Parameter(reals[2]), Parameter(reals[3])));
}

double multi_student_t_cholesky_lpdf() {
  const int size = reals[2].size();
  static std::vector<Eigen::VectorXd> ys;
  ys.resize(reals[0].size() / size);
  for (size_t i = 0; i < ys.size(); ++i) ys[i] = reals[0].segment(i * size, size);
  const Eigen::Matrix<var, -1, 1> mu = reals[2];
  const Eigen::Matrix<var, -1, -1> factor = reals[3].reshaped(size, size).transpose();
  return differentiate(stan::math::multi_student_t_cholesky_lpdf(ys, var(reals[1][0]), mu, factor));
}
}
