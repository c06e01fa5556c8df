// The Dirichlet-multinomial, as BetaUpdate's table with a column for each of K categories. Its log mass is a
// term for the row of counts plus one for each category, given the totals N and A of the counts and shapes.
// These ops are the steps to the value and the gradient; second derivatives go another way.
#pragma once

#include "core/op.h"
#include "math/beta_update.h"

namespace ts::dirichlet_multinomial {

// Summed along a row, these give its totals, which are NaN or -inf if any element is invalid or unsupported.
struct Count : Op<1, 0> {
  static constexpr const char* kName = "dirichlet_multinomial_count";

  TS_INLINE static Domain domain(double n) { return domain_of(!is_nan(n), is_nonnegative(n)); }

  template <class T>
  TS_INLINE static auto ordinary(T n) {
    return is_moderate_count(n);
  }

  template <class T>
  TS_INLINE static T eval(T n, Partials<T, 0>&) {
    return n;
  }
};

// A shape, or 0 if it is above 3/4 of `total`. They are declared real so that they may be rounded to float.
struct Shape : Op<0, 2> {
  static constexpr const char* kName = "dirichlet_multinomial_shape";

  TS_INLINE static Domain domain(double alpha, double) { return domain_of(is_positive(alpha)); }

  template <class T>
  TS_INLINE static auto ordinary(T alpha, T total) {
    return alpha > T(0) && alpha < T(kInfinity) && total <= T(kInfinity);
  }

  template <class T>
  TS_INLINE static T eval(T alpha, T total, Partials<T, 2>&) {
    return select(alpha > T(0.75) * total, T(0), alpha);
  }
};

TS_INLINE Domain domain_of_totals(double trials, double total) {
  return domain_of(!is_nan(trials) && is_positive(total), is_nonnegative(trials));
}

// Its partial is the part of every category's that is not a logarithm.
struct Row : Op<1, 1, 0b10> {
  static constexpr const char* kName = "dirichlet_multinomial_row";
  static constexpr bool kRunsOnPairs = true;

  TS_INLINE static Domain domain(double trials, double total) { return domain_of_totals(trials, total); }

  template <class T>
  TS_INLINE static auto ordinary(T trials, T total) {
    return is_moderate_count(trials) && is_moderate(total);
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T, T total) {
    return Factorial<T>(total);
  }

  template <class T>
  TS_INLINE static T eval(T trials, T total, const Factorial<T>& prior, Partials<T, 1>& d) {
    const Factorial<T> z(total + trials);
    if (d.wants(0)) d[0] = -digamma_rest(prior, z, trials);
    const Rests<T> rests = Rests<T>::of(prior) * Factorial<T>(trials) / z * z.x / total;
    return select(trials == T(0), T(0), rests.log());
  }
};

// Its partial in alpha is the whole log mass's. `minor` is the total of the shapes up to 3/4 of A: beside a
// larger shape, whose others it is, A - alpha would have no digits.
struct Category : Op<2, 4, 0b000100> {
  static constexpr const char* kName = "dirichlet_multinomial_category";
  static constexpr bool kRunsOnPairs = true;

  TS_INLINE static Domain domain(double, double trials, double, double total, double, double) {
    return domain_of_totals(trials, total);
  }

  template <class T>
  TS_INLINE static auto ordinary(T n, T trials, T alpha, T total, T minor, T common) {
    return is_moderate_count(trials) && is_moderate(alpha) && is_moderate(total) &&
           n + minor + common < T(kInfinity);
  }

  template <class T>
  TS_INLINE static Factorial<T> terms(T, T, T alpha, T, T, T) {
    return Factorial<T>(alpha);
  }

  template <class T>
  TS_INLINE static T eval(T n, T trials, T alpha, T total, T minor, T common, const Factorial<T>& shape,
                          Partials<T, 4>& d) {
    // Row runs in double, so the totals have double's shift s whatever T's own c is.
    const T c = T(kShift<T>), s = T(kShift<double>), m = trials - n,
            others = select(alpha > T(2) * minor, minor, total - alpha);
    const T determinant = fma(n, others, -(m * alpha)), z = total + trials + s;
    const Factorial<T> count(n), u(alpha + n);
    const T log_alpha =
        log_ratio((total + s) * u.shifted, shape.shifted * z, fma(s - c, n, fma(-c, m, determinant)));
    const T log_n = log_ratio((trials + s) * u.shifted, count.shifted * z,
                              fma(s - c, alpha, fma(-c, others, -determinant)));
    if (d.wants(0)) d[0] = digamma_rest(shape, u, n) + common + log_alpha;
    const Rests<T> rests = Rests<T>::of(u) / shape / count * alpha / u.x;
    return fma(alpha, log_alpha, select(n == T(0), T(0), fma(n, log_n, rests.log())));
  }
};

struct Mass : Op<2, 0> {
  static constexpr const char* kName = "dirichlet_multinomial_mass";

  TS_INLINE static Domain domain(double, double) { return Domain::kInside; }

  template <class T>
  TS_INLINE static auto ordinary(T, T) {
    return T(0) == T(0);
  }

  template <class T>
  TS_INLINE static T eval(T row, T categories, Partials<T, 0>&) {
    return at_most_certain(row + categories);
  }
};

using Family = OpList<Count, Shape, Row, Category, Mass>;

}  // namespace ts::dirichlet_multinomial
