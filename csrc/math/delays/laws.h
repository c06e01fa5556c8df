// The delay laws as densities of u = log t, in which they are smooth and log-concave.
//
// A law is seen from a reference point: its mode, or the nearest time that truncation leaves. Densities and
// statistics are relative to that point, so a ratio of two masses far out in a tail subtracts nothing large.
// The gradient of a log mass is linear in the mean statistics.
//
//   origin                  where the reference is
//   reference               the Point there
//   move(point, u)          the Point u further on, and the rise of the log density on the way
//   slope(point)            of the log density
//   bend(point, rightward)  what limits a panel of quadrature from there
//   roughness(point)        the curvature that limits a single rule
//   size_biased_mode()      how far the mode of t times the density is above the mode
//   is_diffuse()            whether the mean lies well above the bulk
//   whole()                 the law's total, for a reference at the mode
//   partials(excess)        of a ratio of masses, from its excess of the statistics
#pragma once

#include "math/delays/mass.h"
#include "math/digamma.h"
#include "math/neg_binomial.h"

namespace ts::delays {

// The point where log(t / time) = shift. Both are needed: the mode itself may be out of range.
template <class T>
struct Origin {
  T time, shift;

  TS_INLINE T position(const T& t) const {
    return compiled_once<T>([&]() -> T { return log_ratio(t, time) - shift; });
  }
};

template <class Point, class T>
struct Move {
  Point point;
  T rise;
};

// The square root of a log density's curvature, and a panel's greatest length.
template <class T>
struct Bend {
  T root, longest;

  // Of a term e^(power u) that is `depth` e-folds below 1 here. Each e-fold hides one more order of its
  // series, so panels may lengthen in proportion. The constants are the 24-point rule's, found by search.
  TS_INLINE static Bend of_exponential(const T& size, const T& depth, const T& power,
                                       const MaskOf<T>& rightward) {
    constexpr double kUnseen = 40;
    const T root = sqrt(size), deep = larger(depth, T(0));
    const T right = larger(deep - T(kUnseen), fma(deep, T(0.6), T(3)));
    const T left = select(deep > T(kUnseen), T(kInfinity), fma(deep, T(1.5), T(7.5)));
    return {power * select(rightward, fma(T(1.6), smaller(root, T(1)), root), root),
            select(rightward, right, left) / power};
  }
};

// z = (u - mu) / sigma is standard normal. The statistics are x and x^2, with x = z - z(reference).
template <class T>
struct LogNormal {
  using Number = T;
  static constexpr int kStatistics = 2;
  using Values = Vector<T, kStatistics>;
  struct Point {
    T z, x;
  };

  Origin<T> origin;
  Point reference;
  T sigma, inverse;

  TS_INLINE LogNormal(const T& mu, const T& sigma)
      : origin{T(1), mu}, reference{T(0), T(0)}, sigma(sigma), inverse(T(1) / sigma) {}

  TS_INLINE void move_reference(const T& u) { reference.z = u * inverse; }

  TS_INLINE Move<Point, T> move(const Point& from, const T& u) const {
    return compiled_once<T>([&]() -> Move<Point, T> {
      const T y = u * inverse;
      return {{from.z + y, from.x + y}, y * fma(y, T(-0.5), -from.z)};
    });
  }

  TS_INLINE Values statistics(const Point& at) const { return {at.x, at.x * at.x}; }
  TS_INLINE T slope(const Point& at) const { return -at.z * inverse; }
  TS_INLINE Bend<T> bend(const Point&, const MaskOf<T>&) const { return {inverse, T(kInfinity)}; }
  TS_INLINE T roughness(const Point&) const { return inverse * inverse; }
  TS_INLINE T size_biased_mode() const { return sigma * sigma; }
  TS_INLINE MaskOf<T> is_diffuse() const { return sigma > T(2); }
  TS_INLINE Mass<T, kStatistics> whole() const {
    return Mass<T, kStatistics>{T(0), T(1), {T(0), T(1)}} * (sigma * T(2.5066282746310005));  // sqrt(2 pi)
  }

  // In mu and sigma.
  TS_INLINE Values partials(const Values& excess) const {
    return {excess[0] * inverse, fma(reference.z + reference.z, excess[0], excess[1]) * inverse};
  }
};

// z = (t / scale)^power is gamma with the shape k, and the log density is k log z - z. The statistics are x,
// g and g x, with x = log(z / z(reference)) and g = z - z(reference).
template <class T>
struct GeneralizedGamma {
  using Number = T;
  static constexpr int kStatistics = 3;
  using Values = Vector<T, kStatistics>;
  struct Point {
    T z, surplus, x, g;  // the surplus is z - k
  };

  Origin<T> origin;
  Point reference;
  T power, k, log_z;  // log z at the reference

  // The mode is at z = k.
  TS_INLINE static GeneralizedGamma with_scale(const T& power, const T& scale, const T& k) {
    return with_scale(power, scale, k, log_ratio(k, T(1)));
  }
  TS_INLINE static GeneralizedGamma with_scale(const T& power, const T& scale, const T& k, const T& log_k) {
    return {{scale, log_k / power}, {k, T(0), T(0), T(0)}, power, k, log_k};
  }

  TS_INLINE void move_reference(const T& u) {
    const Point moved = move(reference, u).point;
    reference = {moved.z, moved.surplus, T(0), T(0)}, log_z = log_z + moved.x;
  }

  // The rise k y - z (e^y - 1) is regrouped, since near the mode of a large k its terms cancel.
  TS_INLINE Move<Point, T> move(const Point& from, const T& u) const {
    return compiled_once<T>([&]() -> Move<Point, T> {
      const T y = power * u;
      const Powers<T> e = powers(y);
      const T step = from.z * e.minus_one;
      return {{from.z * e.value, from.surplus + step, from.x + y, from.g + step},
              -fma(from.surplus, e.minus_one, k * e.minus_linear)};
    });
  }

  TS_INLINE Values statistics(const Point& at) const { return {at.x, at.g, at.g * at.x}; }
  TS_INLINE T slope(const Point& at) const { return -power * at.surplus; }
  TS_INLINE Bend<T> bend(const Point& at, const MaskOf<T>& rightward) const {
    return Bend<T>::of_exponential(at.z, -(log_z + at.x), power, rightward);
  }
  TS_INLINE T roughness(const Point& at) const { return power * power * (at.z + T(1.5)); }
  TS_INLINE T size_biased_mode() const { return log_ratio(fma(k, power, T(1)), k * power, T(1)) / power; }
  TS_INLINE MaskOf<T> is_diffuse() const { return k * power < T(0.5) || k * power * power < T(0.25); }

  // Gamma(k) e^k / (k^k power), and the mean of x is psi(k) - log k.
  TS_INLINE Mass<T, kStatistics> whole() const {
    return compiled_once<T>([&]() -> Mass<T, kStatistics> {
      const Factorial<T> shape(k);
      const T mean = log_ratio(shape.shifted, k, T(kShift<T>)) - digamma1p_shortfall(shape) - T(1) / k;
      return Mass<T, kStatistics>{-poisson_log_mass(k, k), T(1), {mean, T(0), T(1)}} * (T(1) / (k * power));
    });
  }

  // In power, log(scale) and k.
  TS_INLINE Values partials(const Values& excess) const {
    return {-fma(log_z, excess[1], fma(reference.surplus, excess[0], excess[2])) / power, power * excess[1],
            excess[0]};
  }
};

}  // namespace ts::delays
