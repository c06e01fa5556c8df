// Hyperbolic functions. Each of the first three is the derivative of the one before it.
#pragma once

#include "core/op.h"
#include "math/hyperbolic.h"

namespace ts::hyperbolic {

// A function on the whole line, with its limits at the ends.
struct OnTheLine : Op<0, 1> {
  TS_INLINE static Domain domain(double x) { return domain_of(!is_nan(x)); }

  template <class T>
  TS_INLINE static auto ordinary(T x) {
    return x <= T(kInfinity);
  }
};

struct LogCosh : OnTheLine {
  static constexpr const char* kName = "log_cosh";

  template <class T>
  TS_INLINE static T eval(T x, Partials<T, 1>& d) {
    const Hyperbolic<T> h(x);
    if (d.wants(0)) d[0] = h.tanh();
    return h.log_cosh();
  }
};

struct Tanh : OnTheLine {
  static constexpr const char* kName = "tanh";

  template <class T>
  TS_INLINE static T eval(T x, Partials<T, 1>& d) {
    const Hyperbolic<T> h(x);
    if (d.wants(0)) d[0] = h.sech() * h.sech();
    return h.tanh();
  }
};

struct SechSquared : OnTheLine {
  static constexpr const char* kName = "sech_squared";

  template <class T>
  TS_INLINE static T eval(T x, Partials<T, 1>& d) {
    const Hyperbolic<T> h(x);
    const T value = h.sech() * h.sech();
    if (d.wants(0)) d[0] = T(-2) * h.tanh() * value;
    return value;
  }
};

// log sech^2 x, the log of tanh's slope.
struct LogSlope : OnTheLine {
  static constexpr const char* kName = "tanh_log_slope";

  template <class T>
  TS_INLINE static T eval(T x, Partials<T, 1>& d) {
    const T value = LogCosh::eval(x, d);
    d[0] = T(-2) * d[0];
    return T(-2) * value;
  }
};

// y and the gradients in tanh y and in the log Jacobian -2 log cosh y -> the gradient in y. It has no
// derivatives, so its arguments are declared counts.
struct CorrConstrainReverse : Op<3, 0> {
  static constexpr const char* kName = "corr_constrain_reverse";

  TS_INLINE static Domain domain(double, double, double) { return Domain::kInside; }

  template <class T>
  TS_INLINE static auto ordinary(T, T, T) {
    return T(0) == T(0);
  }

  template <class T>
  TS_INLINE static T eval(T y, T in_value, T in_jacobian, Partials<T, 0>&) {
    const Hyperbolic<T> h(y);
    const T gradient = in_value * (h.sech() * h.sech()) - T(2) * in_jacobian * h.tanh();
    return select(in_value == T(0) && in_jacobian == T(0), T(0), gradient);
  }
};

// atanh z = log((1 + |z|) / (1 - |z|)) / 2, with the sign of z.
struct Atanh : Op<0, 1> {
  static constexpr const char* kName = "corr_free";

  TS_INLINE static Domain domain(double z) { return domain_of(z >= -1 && z <= 1); }

  template <class T>
  TS_INLINE static auto ordinary(T z) {
    return z >= T(-1) && z <= T(1);
  }

  template <class T>
  TS_INLINE static T eval(T z, Partials<T, 1>& d) {
    const T size = select(z < T(0), -z, z), above = T(1) + size, below = T(1) - size;
    // 1 - z^2 cancels near 1, and the derivative of its factors cancels near 0.
    if (d.wants(0)) d[0] = T(1) / select(size < T(0.5), fma(-z, z, T(1)), above * below);
    const T value = select(below == T(0), T(kInfinity), T(0.5) * log_ratio(above, below, size + size));
    return select(z < T(0), -value, value);
  }
};

using Family = OpList<LogCosh, Tanh, SechSquared, LogSlope, CorrConstrainReverse, Atanh>;

}  // namespace ts::hyperbolic
