// What the ops for distribution functions share. One op serves a law's cdf, its complement and their
// logarithms, and its first count says which; torchstan/_engine/tails.py has the same codes.
//
// A law derives from TailOp and has these static members. Each takes the law's own arguments.
//
//   is_valid(...)        on doubles
//   is_ordinary(...)     a mask, false at every edge
//   edge(..., tail)      on Wide numbers: whether the point is an edge, where it sets the tail
//   tail<K>(...)         the Tail at any other point. K is 0 for the value alone, and else kDirections.
#pragma once

#include "core/op.h"
#include "math/elementary.h"
#include "math/log_ratio.h"

namespace ts {

// The last two are for the ops that also give the mass of a bin.
enum Form { kCdf, kComplement, kLogCdf, kLogComplement, kMass, kLogMass };

// P(X <= x) or P(X > x), whichever the other can be had from without cancellation.
template <class T, int Reals>
struct Tail {
  T log;
  decltype(T() < T()) is_upper;
  Array<T, Reals> partials;  // of the log
};

// A point where one tail is exactly 0. At the end of a parameter's range that tail may still have slopes.
template <class T, int Reals>
struct EmptyTail {
  bool is_upper = false;
  T value = T(0);  // a zero, with its derivative for the Hessian
  Partials<T, Reals> partials{0};

  // Each passes its condition on, and notes which tail that empties.
  TS_INLINE bool if_below(bool condition) { return condition; }
  TS_INLINE bool if_above(bool condition) { return is_upper = condition; }
};

template <class Law, int Counts, int Reals, class = std::make_integer_sequence<int, Counts + Reals>>
struct TailOp;

template <class Law, int Counts, int Reals, int... I>
struct TailOp<Law, Counts, Reals, std::integer_sequence<int, I...>> : Op<1 + Counts, Reals> {
  static constexpr bool kIsIterative = true;

  template <class T, int>
  using Each = T;

  TS_INLINE static Domain domain(double, Each<double, I>... x) { return domain_of(Law::is_valid(x...)); }

  template <class T>
  TS_INLINE static auto ordinary(T, Each<T, I>... x) {
    return Law::is_ordinary(x...);
  }

  template <class T>
  TS_INLINE static T eval(T form, Each<T, I>... x, Partials<T, Reals>& d) {
    const auto wants_log = form >= T(double(kLogCdf));
    const auto wants_upper = form == T(double(kComplement)) || form == T(double(kLogComplement));
    if constexpr (kIsWide<T>) {
      if (EmptyTail<T, Reals> empty; Law::edge(x..., empty))
        return at_edge(empty, wants_upper == empty.is_upper, wants_log, d);
    }
    Tail<T, Reals> tail;
    if constexpr (kIsWide<T> || kIsDual<T>) {
      tail = Law::template tail<Law::kDirections>(x...);
    } else {
      tail = d.wants_any() ? Law::template tail<Law::kDirections>(x...) : Law::template tail<0>(x...);
    }
    const auto is_own = (wants_upper && tail.is_upper) || (!wants_upper && !tail.is_upper);
    return in_form(tail, is_own, wants_log, d);
  }

 private:
  // The probability is applied as two square roots, so a derivative survives where the probability
  // underflows.
  template <class T, class Mask>
  TS_INLINE static T in_form(const Tail<T, Reals>& tail, const Mask& is_own, const Mask& wants_log,
                             Partials<T, Reals>& d) {
    const T root = exp(T(0.5) * tail.log), own = root * root, other = -exp_minus_one(tail.log, own);
    T value = select(is_own, own, other), first = root, second = select(is_own, root, -root);
    if (any(wants_log)) {
      value = select(wants_log, select(is_own, tail.log, log_ratio(other, T(1), -own)), value);
      first = select(wants_log && is_own, T(1), first);
      second = select(wants_log, select(is_own, T(1), second / other), second);
    }
    for (int i = 0; i < Reals; ++i) d[i] = tail.partials[i] * first * second;
    return value;
  }

  template <class T>
  TS_INLINE static T at_edge(const EmptyTail<T, Reals>& empty, bool is_own, bool wants_log,
                             Partials<T, Reals>& d) {
    if (is_own && wants_log) return T(-kInfinity);
    for (int i = 0; i < Reals; ++i) {
      d[i] = is_own ? empty.partials[i] : -empty.partials[i];
      if (wants_log) d[i] = d[i] / (T(1) - empty.value);
    }
    return T(double(!is_own && !wants_log));
  }
};

}  // namespace ts
