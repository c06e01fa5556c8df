// Distribution functions of counts whose chance of success p has a Beta(alpha, beta) law. Given p, each is an
// incomplete beta function, so in all it is the chance that another beta variable falls on one side of p.
#pragma once

#include "core/tail_op.h"
#include "math/beta_race.h"

namespace ts::beta_mixture_tails {

// The sum's terms span a product of two shapes, and their second derivatives two more.
template <class T>
TS_INLINE auto is_ordinary_shape(const T& x) {
  return x >= T(0x1p-100) && x <= T(0x1p100);
}

// Both laws use jets of one size, and so share their compiled code.
constexpr int kRaceDirections = 3;

// X <= n where p is below the (n + 1)th of N uniform variables, which is Beta(n + 1, N - n).
struct BetaBinomial : TailOp<BetaBinomial, 2, 2> {
  static constexpr const char* kName = "beta_binomial_tails";
  static constexpr int kDirections = kRaceDirections;

  TS_INLINE static bool is_valid(double n, double trials, double alpha, double beta) {
    return !is_nan(n) && is_nonnegative(trials) && is_positive(alpha) && is_positive(beta);
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T n, T trials, T alpha, T beta) {
    return n >= T(0) && n < floor(trials) && is_ordinary_shape(trials) && is_ordinary_shape(alpha) &&
           is_ordinary_shape(beta);
  }

  template <class T>
  TS_INLINE static bool edge(T n, T trials, T, T, EmptyTail<T, 2>& empty) {
    return empty.if_below(n < T(0)) || empty.if_above(n >= floor(trials));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 2> tail(T count, T trials, T alpha, T beta) {
    using J = Jet<T, K>;
    const T n = floor(count);
    const RaceTail<T, K> tail =
        race_tail<T, K>({J::variable(alpha, 0), J::variable(beta, 1), J(n + T(1)), J(floor(trials) - n)});
    return {tail.log.value, tail.is_reversed, {tail.log[0], tail.log[1]}};
  }
};

// X <= n where a Beta(r, n + 1) variable is below p.
struct BetaNegBinomial : TailOp<BetaNegBinomial, 1, 3> {
  static constexpr const char* kName = "beta_neg_binomial_tails";
  static constexpr int kDirections = kRaceDirections;

  TS_INLINE static bool is_valid(double n, double r, double alpha, double beta) {
    return !is_nan(n) && is_positive(r) && is_positive(alpha) && is_positive(beta);
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T n, T r, T alpha, T beta) {
    return n >= T(0) && is_ordinary_shape(n + T(1)) && is_ordinary_shape(r) && is_ordinary_shape(alpha) &&
           is_ordinary_shape(beta);
  }

  template <class T>
  TS_INLINE static bool edge(T n, T, T, T, EmptyTail<T, 3>& empty) {
    return empty.if_below(n < T(0)) || empty.if_above(n == T(kInfinity));
  }

  template <int K, class T>
  TS_INLINE static Tail<T, 3> tail(T n, T r, T alpha, T beta) {
    using J = Jet<T, K>;
    const RaceTail<T, K> tail =
        race_tail<T, K>({J::variable(r, 0), J(floor(n) + T(1)), J::variable(alpha, 1), J::variable(beta, 2)});
    return {tail.log.value, tail.is_reversed, {tail.log[0], tail.log[1], tail.log[2]}};
  }
};

using Family = OpList<BetaBinomial, BetaNegBinomial>;

}  // namespace ts::beta_mixture_tails
