// A probability or its logarithm from a ratio of masses, with the excess of the statistics that gives its
// partials.
#pragma once

#include "math/delays/mass.h"

namespace ts::delays {

template <class T, int Statistics>
struct Probability {
  T value;
  Vector<T, Statistics> excess;

  // The share of a bin in what truncation keeps.
  TS_INLINE static Probability of_bin(const MassRatio<T, Statistics>& ratio, const MaskOf<T>& inside,
                                      bool wants_log) {
    if (wants_log)
      return Probability{at_most(T(0), ratio.log()), ratio.excess}.or_else(inside, T(-kInfinity));
    const T chance = at_most(T(1), ratio.value());
    return Probability{chance, ratio.excess}.scaled(chance).or_else(inside, T(0));
  }

  // A / (A + B) from log(A / B), which keeps its digits near 1 too.
  TS_INLINE static Probability of_odds(const MassRatio<T, Statistics>& odds) {
    const T log = odds.log();
    const auto is_unlikely = log < T(0);
    const T minor = exp_or_zero(select(is_unlikely, log, -log)), total = T(1) + minor;
    return Probability{select(is_unlikely, log, T(0)) - log_ratio(total, T(1), minor), odds.excess}.scaled(
        select(is_unlikely, T(1), minor) / total);
  }

  TS_INLINE Probability or_else(const MaskOf<T>& inside, const T& constant) const {
    return {select(inside, value, constant),
            excess.of([&](int i) { return select(inside, excess[i], T(0)); })};
  }

  TS_INLINE Probability scaled(const T& factor) const {
    return {value, excess.of([&](int i) { return excess[i] * factor; })};
  }

  // Takes off the rounding that would pass a certainty, and leaves the derivatives alone.
  TS_INLINE static T at_most(const T& certain, const T& x) { return x - frozen(larger(x - certain, T(0))); }
};

}  // namespace ts::delays
