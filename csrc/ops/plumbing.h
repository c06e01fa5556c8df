// Ops that serve the others: the chain rule and argument checks. They have no derivatives, so every
// argument is declared a count.
#pragma once

#include "core/op.h"

namespace ts::plumbing {

template <int Inputs>
struct TotalOp : Op<Inputs, 0> {
  template <class... Doubles>
  TS_INLINE static Domain domain(Doubles...) { return Domain::kInside; }

  template <class T, class... Others>
  TS_INLINE static auto ordinary(T, Others...) { return T(0) == T(0); }
};

// An incoming gradient of zero gives zero, whatever the partial, so that masking works.
struct ChainRule : TotalOp<2> {
  static constexpr const char* kName = "chain_rule";

  template <class T>
  TS_INLINE static T eval(T gradient, T partial, Partials<T, 0>&) {
    return select(gradient == T(0), T(0), gradient * partial);
  }
};

// 0 where x is strictly between the bounds or equals `allowed`, else 1.
struct OutsideInterval : TotalOp<4> {
  static constexpr const char* kName = "outside_interval";

  template <class T>
  TS_INLINE static T eval(T x, T lower, T upper, T allowed, Partials<T, 0>&) {
    return select((x > lower && x < upper) || x == allowed, T(0), T(1));
  }
};

// 0 where n is an integer from lower to upper, else 1.
struct OutsideIntegers : TotalOp<3> {
  static constexpr const char* kName = "outside_integers";

  // Other elements may have been rounded on the way to T.
  template <class T>
  TS_INLINE static auto ordinary(T n, T, T upper) { return is_moderate_count(n) && upper == upper; }

  template <class T>
  TS_INLINE static T eval(T n, T lower, T upper, Partials<T, 0>&) {
    return select(n >= lower && n <= upper && n - floor(n) == T(0), T(0), T(1));
  }
};

using Family = OpList<ChainRule, OutsideInterval, OutsideIntegers>;

}  // namespace ts::plumbing
