// The generalised gamma density.
#pragma once

#include "core/op.h"
#include "math/delays/laws.h"

namespace ts::generalized_gamma {

using delays::GeneralizedGamma;

// The density of log y, over y.
struct Lpdf : Op<0, 4, 0b1000> {
  static constexpr const char* kName = "gengamma_lpdf";

  template <class T>
  struct Terms {
    T log_k, log_scale, mean_x;
  };

  TS_INLINE static Domain domain(double y, double power, double scale, double k) {
    return domain_of(!is_nan(y) && is_positive(power) && is_positive(scale) && is_positive(k),
                     is_positive(y));
  }

  template <class T>
  TS_INLINE static auto ordinary(T y, T power, T scale, T k) {
    return is_moderate(y) && is_moderate(power) && is_moderate(scale) && is_moderate(k) &&
           power * log_ratio(y, scale) < T(kIsSingle<T> ? 25 : 200);
  }

  template <class T>
  TS_INLINE static Terms<T> terms(T, T, T, T k) {
    const auto law = GeneralizedGamma<T>::with_scale(T(1), T(1), k);
    const auto whole = law.whole();
    return {law.log_z, whole.log_scale, whole.moments[0] / whole.sum};
  }

  template <class T>
  TS_INLINE static T eval(T y, T power, T scale, T k, const Terms<T>& terms, Partials<T, 4>& d) {
    const auto law = GeneralizedGamma<T>::with_scale(power, scale, k, terms.log_k);
    const auto [point, rise] = law.move(law.reference, law.origin.position(y));
    if (d.wants_any()) {
      const auto own = law.partials({point.x - terms.mean_x, point.g, fma(point.g, point.x, T(-1))});
      d[0] = (law.slope(point) - T(1)) / y, d[1] = own[0], d[2] = own[1] / scale, d[3] = own[2];
    }
    return rise - (terms.log_scale + log_ratio(y, k * power));  // the total is e^log_scale / (k power)
  }
};

using Family = OpList<Lpdf>;

}  // namespace ts::generalized_gamma
