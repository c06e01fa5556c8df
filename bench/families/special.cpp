#include "../stan_peer.h"

template <class Function>
double sum_over_pairs(const Function& function) {
  var total = 0;
  for (int i = 0; i < reals[0].size(); ++i) total += function(var(reals[0][i]), var(reals[1][i]));
  return differentiate(total);
}

extern "C" {

double gamma_p() {
  return sum_over_pairs([](var a, var x) { return stan::math::gamma_p(a, x); });
}

double lbeta() {
  return sum_over_pairs([](var a, var b) { return stan::math::lbeta(a, b); });
}

double lchoose() {
  return sum_over_pairs([](var n, var k) { return stan::math::binomial_coefficient_log(n, k); });
}

double log_rising_factorial() {
  return sum_over_pairs([](var x, var n) { return stan::math::log_rising_factorial(x, n); });
}
}
