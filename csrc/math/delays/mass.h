// A positive integral on the log scale, and with it the integrals that its gradient needs.
#pragma once

#include <utility>

#include "math/log_ratio.h"
#include "math/powers.h"

namespace ts::delays {

template <class T>
using MaskOf = decltype(T() < T());

// e^x for a share of a total. It is 0 where powers() saturates, so it still cancels whatever it multiplies.
template <class T>
TS_INLINE T share(const T& x) {
  return select(x < T(kIsWide<T> ? -5e5 : -700), T(0), powers(x).value);
}

// The same, down to the subnormal numbers.
template <class T>
TS_INLINE T exp_or_zero(const T& x) {
  const T root = share(T(0.5) * x);
  return root * root;
}

// The number without its derivatives.
template <class T>
TS_INLINE T frozen(const T& x) {
  if constexpr (kIsDual<T>) {
    return {frozen(x.value), decltype(x.value)(0)};
  } else {
    return x;
  }
}

// Where a number is 0 and so are its derivatives.
template <class T>
TS_INLINE MaskOf<T> is_nothing(const T& x) {
  if constexpr (kIsDual<T>) {
    return is_nothing(x.value) && is_nothing(x.tangent);
  } else {
    return x == T(0);
  }
}

// A few things, in straight code.
template <class T, int Size>
struct Vector {
  T at[Size];

  TS_INLINE const T& operator[](int i) const { return at[i]; }

  template <class Entry>
  TS_INLINE static Vector of(const Entry& entry) {
    return of(entry, std::make_integer_sequence<int, Size>());
  }
  template <class Entry, int... I>
  TS_INLINE static Vector of(const Entry& entry, std::integer_sequence<int, I...>) {
    return {entry(I)...};
  }
};

// The integral of some function, and of its product with each statistic, over e^log_scale.
template <class T, int Statistics>
struct Mass {
  using Moments = Vector<T, Statistics>;
  T log_scale, sum;
  Moments moments;

  TS_INLINE static Mass zero(const T& log_scale = T(-kInfinity)) {
    return {log_scale, T(0), Moments::of([](int) { return T(0); })};
  }
  TS_INLINE MaskOf<T> is_empty() const { return log_scale == T(-kInfinity); }

  TS_INLINE void add_node(const T& weight, const Moments& statistics) {
    sum = sum + weight;
    moments = Moments::of([&](int i) { return fma(weight, statistics[i], moments[i]); });
  }

  TS_INLINE Mass operator*(const T& factor) const {
    return compiled_once<T>([&]() -> Mass {
      return {log_scale, sum * factor, Moments::of([&](int i) { return moments[i] * factor; })};
    });
  }

  // For two on the same scale.
  TS_INLINE Mass plus_multiple(const T& factor, const Mass& other) const {
    return compiled_once<T>([&]() -> Mass {
      return {log_scale, fma(factor, other.sum, sum),
              Moments::of([&](int i) { return fma(factor, other.moments[i], moments[i]); })};
    });
  }

  TS_INLINE friend Mass select(const MaskOf<T>& mask, const Mass& a, const Mass& b) {
    return {select(mask, a.log_scale, b.log_scale), select(mask, a.sum, b.sum),
            Moments::of([&](int i) { return select(mask, a.moments[i], b.moments[i]); })};
  }

  TS_INLINE friend Mass operator+(const Mass& a, const Mass& b) {
    return compiled_once<T>([&]() -> Mass {
      const auto a_leads = a.log_scale >= b.log_scale;
      const Mass top = select(a_leads, a, b), other = select(a_leads, b, a);
      return top.plus_multiple(select(other.is_empty(), T(0), share(other.log_scale - top.log_scale)), other);
    });
  }
};

// One mass over another, and how far the first's mean statistics are above the second's.
template <class T, int Statistics>
struct MassRatio {
  T log_scale, above, below;
  Vector<T, Statistics> excess;

  TS_INLINE MassRatio(const Mass<T, Statistics>& first, const Mass<T, Statistics>& second)
      : log_scale(first.log_scale - second.log_scale), above(first.sum), below(second.sum) {
    const T inverse = T(1) / above, other = T(1) / below;
    excess = excess.of([&](int i) { return first.moments[i] * inverse - second.moments[i] * other; });
  }

  TS_INLINE T log() const { return log_scale + log_ratio(above, below); }
  // In two factors, since e^log_scale alone can underflow before the ratio does.
  TS_INLINE T value() const {
    const T root = share(T(0.5) * log_scale);
    return above / below * root * root;
  }
};

}  // namespace ts::delays
