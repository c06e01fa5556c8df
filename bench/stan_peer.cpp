// Stan Math's value and gradient for each workload, behind a C interface. stan.py builds and calls it.

// One thread needs one tape, and not the TBB observer that this header would link in.
#define STAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
#include <stan/math.hpp>

using stan::math::var;
using Vector = Eigen::VectorXd;
using Parameter = stan::math::var_value<Vector>;  // one node for the whole vector: Stan's quickest layout

namespace {

stan::math::ChainableStack tape;
std::vector<int> outcomes, trials;
Eigen::MatrixXd design;
Vector first, second, first_gradient, second_gradient;

template <class Density>
double with_gradient(const Density& density) {
  Parameter a(first), b(second);
  var total = density(a, b);
  total.grad();
  first_gradient = a.adj(), second_gradient = b.adj();
  const double value = total.val();
  stan::math::recover_memory();
  return value;
}

}  // namespace

extern "C" {

void set_counts(const int* n, const int* total, long size) {
  outcomes.assign(n, n + size), trials.assign(total, total + size);
}

void set_parameters(const double* a, long a_size, const double* b, long b_size) {
  first = Eigen::Map<const Vector>(a, a_size), second = Eigen::Map<const Vector>(b, b_size);
}

void set_design(const double* by_columns, long rows, long columns) {
  design = Eigen::Map<const Eigen::MatrixXd>(by_columns, rows, columns);
}

double neg_binomial_2() {
  return with_gradient(
      [](auto& mu, auto& phi) { return stan::math::neg_binomial_2_lpmf(outcomes, mu, phi); });
}

double neg_binomial_2_log() {
  return with_gradient(
      [](auto& eta, auto& phi) { return stan::math::neg_binomial_2_log_lpmf(outcomes, eta, phi); });
}

double beta_binomial() {
  return with_gradient(
      [](auto& a, auto& b) { return stan::math::beta_binomial_lpmf(outcomes, trials, a, b); });
}

// The second parameter holds alpha and phi.
double glm() {
  return with_gradient([](auto& beta, auto& scalars) {
    return stan::math::neg_binomial_2_log_glm_lpmf(outcomes, design, var(scalars.coeff(0)), beta,
                                                   var(scalars.coeff(1)));
  });
}
}
