// LKJ densities. See math/partial_correlations.h.
#pragma once

#include "ops/correlation.h"
#include "ops/gamma_ratios.h"

namespace ts::lkj {

using correlation::by_order;
using correlation::fill;

// The log of the density's constant, -sum of n lbeta(1/2, eta + (n - 1) / 2) over 0 < n < K, and its slope.
// Each term keeps its digits at any eta, which the usual differences of lgammas do not.
class Normaliser {
 public:
  TS_INLINE Array<double, 2> at(int64_t size, double eta) {
    if (eta != eta_) {
      eta_ = eta;
      if (is_moderate(eta)) {
        sums_ = sum(size, eta);
      } else {
        const Array<Wide, 2> wide = sum(size, Wide(eta));
        sums_ = {{double(wide[0]), double(wide[1])}};
      }
    }
    return sums_;
  }

  Array<Dual<double>, 2> at(int64_t size, const Dual<double>& eta) {
    if (eta.value != eta_) {
      const auto sums = sum(size, Dual<double>(is_moderate(eta.value) ? eta.value : kNaN, 1));
      eta_ = eta.value, sums_ = {{sums[0].value, sums[1].value}}, curvature_ = sums[1].tangent;
    }
    return {{{sums_[0], sums_[1] * eta.tangent}, {sums_[1], curvature_ * eta.tangent}}};
  }

 private:
  template <class T>
  TS_OUTLINE static Array<T, 2> sum(int64_t size, T eta) {
    const Factorial<T> half(T(0.5));
    T value = T(0), slope = T(0);
    for (int64_t n = 1; n < size; ++n) {
      Partials<T, 2> d(0b10);
      const T count = T(double(n));
      value = value - count * gamma_ratios::LogBeta::eval(half.x, eta + T(0.5 * double(n - 1)), half, d);
      slope = slope - count * d[1];
    }
    return {{value, slope}};
  }

  double eta_ = kNaN, curvature_ = 0;
  Array<double, 2> sums_{};
};

// (x, eta) -> the density and its partials in x and eta. A row gives its share of the density without the
// constant, and of the log determinant, which is -inf outside the support.
struct Density : RowOp {
  static constexpr int kSums = 2;
  static constexpr unsigned kRequired = 1;
  template <class N>
  using Sums = Array<N, 2>;
  using Memo = Normaliser;

  template <class Matrix, class N>
  TS_INLINE static void finish_with(const Matrix& m, const Sums<N>& sums, Memo& normaliser,
                                    int64_t partials) {
    const N eta = m.scalar(1), log_determinant = sums[1];
    const Domain domain = domain_of(is_positive(value_of(eta)) && !is_nan(value_of(log_determinant)),
                                    log_determinant > -kInfinity);
    if (domain == Domain::kInside) {
      const Array<N, 2> constant = normaliser.at(m.size, eta);
      m.store(0, constant[0] + sums[0]), m.store(2, constant[1] + log_determinant);
    } else {
      const double flat = domain == Domain::kInvalid ? kNaN : 0;
      m.store(0, flat - kInfinity), fill(m.output(1), partials, flat), m.store(2, flat);
    }
  }
};

// The density of y: that of the matrix plus the log Jacobian. Both orders have the same powers.
template <class Order>
struct Unconstrained : Density {
  static constexpr const char* kName =
      by_order<Order>("lkj_corr_cholesky_unconstrained_lpdf", "lkj_corr_unconstrained_lpdf");
  static constexpr bool kHasTangent = true, kRunsAbreast = true;
  static constexpr const char *kInputs = "ps", *kOutputs = "sps";
  static constexpr int kTerms = 2;

  template <class T>
  TS_INLINE static Array<T, 2> terms(T y) {
    const Hyperbolic<T> h(y);
    return {{h.tanh(), h.log_cosh()}};
  }

  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Sums<N> row(const Matrix& m, int64_t i) {
    auto* const partial = m.output(1);
    const N eta = m.scalar(1);
    N weighted = 0.0, plain = 0.0;
    double offset = 0.5 * double(m.size - 2);
    for (int64_t j = 0; j < i; ++j, offset -= 0.5) {
      const int64_t n = Order::index(m.size, i, j);
      const auto h = m.terms(n);
      const N shape = eta + offset;
      weighted += shape * h[1], plain += h[1];
      if (partial) partial[n] = -2 * (shape * h[0]);
    }
    return {{-2 * weighted, -2 * plain}};
  }

  template <class Matrix, class N>
  TS_INLINE static void finish(const Matrix& m, const Sums<N>& sums, Memo& normaliser) {
    finish_with(m, sums, normaliser, correlation::free_count(m));
  }
};

// Lanes take only the numbers that log_ratio() can.
template <class N>
TS_INLINE N log_of_diagonal(const N& x) {
  const auto is_plain = x > N(0x1p-1000) && x < N(0x1p1000);
  if constexpr (!kIsAbreast<N>) {
    if (!is_plain) return is_nan(x) ? x : is_positive(x) ? ::log(x) : -kInfinity;
  }
  return select(is_plain, log_ratio(x, N(1.0)), N(kNaN));
}

TS_INLINE Dual<double> log_of_diagonal(const Dual<double>& x) {
  return {log_of_diagonal(x.value), x.tangent / x.value};
}

// The density of L or of L L', from L's diagonal or from its logs. As in Stan, the density of L
// takes L(0, 0) to be 1.
template <class Order, bool FromLogs>
struct OfDiagonal : Density {
  static constexpr const char* kName =
      FromLogs ? by_order<Order>("lkj_factor_from_logs", "lkj_matrix_from_logs") : "lkj_corr_cholesky_lpdf";
  static constexpr bool kHasTangent = true, kRunsAbreast = true;
  static constexpr const char *kInputs = FromLogs ? "vs" : "ds", *kOutputs = "svs";

  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Sums<N> row(const Matrix& m, int64_t i) {
    const N x = m.at(0, i), log = FromLogs ? x : log_of_diagonal(x);
    const bool counts = i > 0 || std::is_same_v<Order, ByColumns>;
    const N half_power = counts ? (m.scalar(1) + (0.5 * Order::density_power(m.size, i) - 1)) : N(0.0);
    if (m.wants(1)) m.output(1)[i] = 2 * (FromLogs ? half_power : half_power / x);
    return {{2 * (half_power * log), counts ? 2 * log : select(log > N(-kInfinity), N(0.0), 2 * log)}};
  }

  template <class Matrix, class N>
  TS_INLINE static void finish(const Matrix& m, const Sums<N>& sums, Memo& normaliser) {
    finish_with(m, sums, normaliser, m.size);
  }
};

// The density of a matrix's symmetric part, given its Cholesky factor or NaN. In place of the
// partial in the matrix it gives the weight of each row of the inverse, eta - 1.
struct OfMatrix : Density {
  static constexpr const char* kName = "lkj_corr_lpdf";
  static constexpr const char *kInputs = "msm", *kOutputs = "svs";

  template <class Matrix>
  TS_INLINE static Sums<double> row(const Matrix& m, int64_t i) {
    // Near the identity, which a large eta demands, the factor's diagonal is rounded to 1 and this gap is
    // not.
    double gap = m.at(0, i, i) - 1;
    for (int64_t j = 0; j < i; ++j) gap -= m.at(2, i, j) * m.at(2, i, j);
    double log_pivot = ::fabs(gap) < 0.5 ? ::log1p(gap) : 2 * ::log(m.at(2, i, i));
    if (!(log_pivot < kInfinity)) {
      bool has_nan = false;
      for (int64_t j = 0; j <= i; ++j) has_nan |= is_nan(m.at(0, i, j) + m.at(0, j, i));
      log_pivot = has_nan ? kNaN : -kInfinity;
    }
    const double weight = m.scalar(1) - 1;
    if (m.wants(1)) m.output(1)[i] = weight;
    return {{weight * log_pivot, log_pivot}};
  }

  template <class Matrix>
  TS_INLINE static void finish(const Matrix& m, const Sums<double>& sums, Memo& normaliser) {
    finish_with(m, sums, normaliser, m.size);
  }
};

// The lognormal density of a standard deviation, as a function of its square.
struct LognormalOfRoot : Op<0, 3> {
  static constexpr const char* kName = "lognormal_of_root_lpdf";

  TS_INLINE static Domain domain(double variance, double mu, double sigma) {
    return domain_of(!is_nan(variance) && ::fabs(mu) < kInfinity && is_positive(sigma),
                     is_positive(variance));
  }

  template <class T>
  TS_INLINE static auto ordinary(T variance, T mu, T sigma) {
    return is_moderate(variance) && mu > T(-0x1p30) && mu < T(0x1p30) && is_moderate(sigma);
  }

  template <class T>
  TS_INLINE static T eval(T variance, T mu, T sigma, Partials<T, 3>& d) {
    const T log_root = T(0.5) * log_ratio(variance, T(1)), z = (log_root - mu) / sigma;
    if (d.wants(0)) d[0] = T(-0.5) * (T(1) + z / sigma) / variance;
    if (d.wants(1)) d[1] = z / sigma;
    if (d.wants(2)) d[2] = fma(z, z, T(-1)) / sigma;
    return T(-0.5) * z * z - log_root - log_ratio(sigma, T(1)) - T(0.9189385332046728);  // log sqrt(2 pi)
  }
};

using Family = OpList<Unconstrained<ByRows>, Unconstrained<ByColumns>, OfDiagonal<ByRows, false>,
                      OfDiagonal<ByRows, true>, OfDiagonal<ByColumns, true>, OfMatrix, LognormalOfRoot>;

}  // namespace ts::lkj
