// Ops that serve the others: the chain rule and argument checks. They have no derivatives, so every
// argument is declared a count.
#pragma once

#include "core/op.h"

namespace ts::plumbing {

// An incoming gradient of zero gives zero, whatever the partial, so that masking works.
struct ChainRule : Op<2, 0> {
  static constexpr const char* kName = "chain_rule";

  TS_INLINE static Domain domain(double, double) { return Domain::kInside; }

  template <class T>
  TS_INLINE static auto ordinary(T, T) {
    return T(0) == T(0);
  }

  template <class T>
  TS_INLINE static T eval(T gradient, T partial, Partials<T, 0>&) {
    return select(gradient == T(0), T(0), gradient * partial);
  }
};

// A running total plus three such products.
struct WeightedSum : Op<7, 0> {
  static constexpr const char* kName = "weighted_sum";

  template <class... Doubles>
  TS_INLINE static Domain domain(Doubles...) {
    return Domain::kInside;
  }

  template <class T, class... Others>
  TS_INLINE static auto ordinary(T, Others...) {
    return T(0) == T(0);
  }

  template <class T>
  TS_INLINE static T eval(T total, T w0, T f0, T w1, T f1, T w2, T f2, Partials<T, 0>& d) {
    return total + ChainRule::eval(w0, f0, d) + ChainRule::eval(w1, f1, d) + ChainRule::eval(w2, f2, d);
  }
};

// A check is 0 where it holds and NaN where it does not: its domain is the whole of it.
template <int Inputs>
struct Check : Op<Inputs, 0> {
  template <class T, class... Others>
  TS_INLINE static T eval(const T&, const Others&...) {
    return T(0);
  }
};

// x is strictly between the bounds, or equals `allowed`.
struct CheckInterval : Check<4> {
  static constexpr const char* kName = "check_interval";

  template <class T>
  TS_INLINE static auto ordinary(T x, T lower, T upper, T allowed) {
    return (x > lower && x < upper) || x == allowed;
  }

  TS_INLINE static Domain domain(double x, double lower, double upper, double allowed) {
    return domain_of(ordinary(x, lower, upper, allowed));
  }
};

// n is an integer from lower to upper.
struct CheckIntegers : Check<3> {
  static constexpr const char* kName = "check_integers";

  template <class T>
  TS_INLINE static auto holds(T n, T lower, T upper) {
    return n >= lower && n <= upper && n == floor(n);
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T lower, T upper) {
    return holds(n, lower, upper) && is_moderate_count(n);
  }

  TS_INLINE static Domain domain(double n, double lower, double upper) {
    return domain_of(holds(n, lower, upper) && n < kInfinity);
  }
};

using Family = OpList<ChainRule, WeightedSum, CheckInterval, CheckIntegers>;

}  // namespace ts::plumbing
