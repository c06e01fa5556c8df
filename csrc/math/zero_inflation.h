// The mixture of a point mass at zero, with the weight sigmoid(gate), and a plain law of counts.
#pragma once

#include "math/elementary.h"
#include "math/log_ratio.h"

namespace ts {

// sigmoid(x) and sigmoid(-x), each with relative accuracy.
template <class T>
struct Sigmoid {
  T small;  // e^-|x|
  T chance, complement;

  TS_INLINE explicit Sigmoid(const T& x) {
    const auto positive = x > T(0);
    small = exp(select(positive, -x, x));
    const T larger = T(1) / (T(1) + small), smaller = small * larger;
    chance = select(positive, larger, smaller), complement = select(positive, smaller, larger);
  }
};

template <class T>
struct InflatedMass {
  T log_mass;
  T plain_share;  // the chance that the plain law gave this count, which scales its partials
  T partial_gate;
};

// `plain` is the plain law's log mass at the count.
template <class T, class Mask>
TS_INLINE InflatedMass<T> zero_inflate(const Mask& is_zero, const T& plain, const T& gate) {
  const Sigmoid<T> extra(gate);
  // The log mass is top - max(gate, 0) + log(above / below), from two sums of exponentials.
  const T positive_gate = select(gate > T(0), gate, T(0));
  T top = plain - positive_gate, above = T(1), below = T(1) + extra.small, gap = -extra.small;
  InflatedMass<T> mass{T(0), T(1), -extra.chance};
  if (any(is_zero)) {
    const Sigmoid<T> source(plain - gate);
    const T nonzero = -extra.complement * exp_minus_one(plain);
    const auto is_likely = is_zero && nonzero < T(0.5);  // then log1p(-nonzero) keeps the digits
    top = select(is_likely, T(0), select(is_zero && gate > plain, gate - positive_gate, top));
    above = select(is_likely, T(1) - nonzero, select(is_zero, T(1) + source.small, above));
    gap = select(is_likely, -nonzero, select(is_zero, source.small - extra.small, gap));
    below = select(is_likely, T(1), below);
    mass.plain_share = select(is_zero, source.chance, mass.plain_share);
    mass.partial_gate = select(is_zero, nonzero * source.complement, mass.partial_gate);
  }
  mass.log_mass = top + log_ratio(above, below, gap);
  return mass;
}

}  // namespace ts
