#include "../stan_peer.h"

// The arrays are y for the whole batch, eta, and K.
template <class Density>
double sum_over_batch(const Density& density) {
  const int size = counts[2][0], length = size * (size - 1) / 2;
  const var eta = reals[1][0];
  var total = 0;
  for (long start = 0; start < reals[0].size(); start += length) {
    var log_jacobian = 0;
    const var value = density(Parameter(reals[0].segment(start, length)), size, eta, log_jacobian);
    total += value + log_jacobian;
  }
  return differentiate(total);
}

extern "C" {

double lkj_cholesky() {
  return sum_over_batch([](const Parameter& y, int size, const var& eta, var& log_jacobian) {
    const auto factor = stan::math::cholesky_corr_constrain(y, size, log_jacobian);
    return stan::math::lkj_corr_cholesky_lpdf(stan::math::from_var_value(factor), eta);
  });
}

double lkj_matrix() {
  return sum_over_batch([](const Parameter& y, int size, const var& eta, var& log_jacobian) {
    const auto matrix = stan::math::corr_matrix_constrain(y, size, log_jacobian);
    return stan::math::lkj_corr_lpdf(stan::math::from_var_value(matrix), eta);
  });
}
}
