// Censored delays as a plain Stan program would have them, on the log scale and with every step on the tape.
// With G(t) = t F(t) - E[T; T <= t], the total's cdf is G(d) - G(d - 1), and each day's G serves two days.
#include "../stan_peer.h"

namespace {

using namespace stan::math;

int first, row;  // the array of the first parameter, and the parameter set, that a law reads

struct Integrated {
  var whole, partial_mean;  // the logs of G's two terms
};

struct LogNormal {
  var mu = reals[first][row], sigma = reals[first + 1][row], log_mean = mu + 0.5 * square(sigma);
  var shifted = mu + square(sigma);

  Integrated operator()(double t) const {
    return {log(t) + lognormal_lcdf(t, mu, sigma), log_mean + lognormal_lcdf(t, shifted, sigma)};
  }
};

struct Gamma {
  var shape = reals[first][row], rate = reals[first + 1][row], log_mean = log(shape / rate), next = shape + 1;

  Integrated operator()(double t) const {
    return {log(t) + gamma_lcdf(t, shape, rate), log_mean + gamma_lcdf(t, next, rate)};
  }
};

struct Weibull {
  var shape = reals[first][row], scale = reals[first + 1][row], order = 1 + inv(shape);
  var log_mean = log(scale) + lgamma(order);

  Integrated operator()(double t) const {
    return {log(t) + weibull_lcdf(t, shape, scale), log_mean + log(gamma_p(order, pow(t / scale, shape)))};
  }
};

var log_cdf(const Integrated& now, const Integrated& before) {
  return log_diff_exp(log_sum_exp(now.whole, before.partial_mean),
                      log_sum_exp(before.whole, now.partial_mean));
}

template <class Law>
var log_cdf(const Law& law, double d) {
  const Integrated now = law(d);
  return d > 1 ? log_cdf(now, law(d - 1)) : log_diff_exp(now.whole, now.partial_mean);
}

// Each parameter set gets a gradient of its own, which keeps the tape in cache.
template <class Law, class Term>
double for_each_row(int parameters, const Term& term) {
  double total = 0;
  first = parameters;
  for (row = 0; row < reals[first].size(); ++row) total += differentiate(term(Law()));
  return total;
}

// The masses of the days, weighted by reals[0]. Far in the tail the cdf's difference is rounding, and is left
// out.
template <class Law>
double weighted_masses() {
  const int days = reals[0].size();
  return for_each_row<Law>(1, [&](const Law& law) {
    std::vector<var> cdfs(days);
    Integrated before = law(1);
    cdfs[0] = log_diff_exp(before.whole, before.partial_mean);
    for (int day = 1; day < days; ++day) {
      const Integrated now = law(day + 1);
      cdfs[day] = log_cdf(now, before), before = now;
    }
    Eigen::Matrix<var, -1, 1> masses(days);
    for (int day = 0; day < days; ++day) {
      const bool rises = day == 0 || cdfs[day] > cdfs[day - 1];
      masses[day] = rises ? exp((day ? log_diff_exp(cdfs[day], cdfs[day - 1]) : cdfs[0]) - cdfs.back()) : 0;
    }
    return dot_product(reals[0], masses);
  });
}

// reals[0] is d, and reals[1] is D.
template <class Law>
double log_masses() {
  return for_each_row<Law>(2, [](const Law& law) {
    const double d = reals[0][row], D = reals[1][row];
    const var mass = d > 0 ? log_diff_exp(log_cdf(law, d + 1), log_cdf(law, d)) : log_cdf(law, 1);
    return std::isinf(D) ? mass : mass - log_cdf(law, D);
  });
}

template <class Law>
double log_cdfs() {
  return for_each_row<Law>(1, [](const Law& law) { return log_cdf(law, reals[0][row]); });
}

}  // namespace

extern "C" {
double censored_lognormal_pmf_vectorized() { return weighted_masses<LogNormal>(); }
double censored_gamma_pmf_vectorized() { return weighted_masses<Gamma>(); }
double censored_weibull_pmf_vectorized() { return weighted_masses<Weibull>(); }
double censored_lognormal_lpmf() { return log_masses<LogNormal>(); }
double censored_gamma_lpmf() { return log_masses<Gamma>(); }
double censored_weibull_lpmf() { return log_masses<Weibull>(); }
double censored_lognormal_lcdf() { return log_cdfs<LogNormal>(); }
double censored_gamma_lcdf() { return log_cdfs<Gamma>(); }
double censored_weibull_lcdf() { return log_cdfs<Weibull>(); }
}
