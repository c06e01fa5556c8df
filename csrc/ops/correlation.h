// Maps between correlation factors and their free coordinates y. See math/partial_correlations.h.
#pragma once

#include "core/row_op.h"
#include "math/hyperbolic.h"
#include "math/partial_correlations.h"

namespace ts::correlation {

using Sum = Array<double, 1>;

template <class Real>
TS_INLINE void fill(Real* array, int64_t count, double value) {
  for (int64_t n = 0; array && n < count; ++n) array[n] = Real(value);
}

template <class Matrix>
TS_INLINE int64_t free_count(const Matrix& m) {
  return length_of(Part::kPacked, m.size);
}

template <class Order>
constexpr const char* by_order(const char* by_rows, const char* by_columns) {
  return std::is_same_v<Order, ByRows> ? by_rows : by_columns;
}

// y -> L, the log Jacobian, and the logs of L's diagonal, which stay finite where it underflows.
template <class Order>
struct Constrain : RowOp {
  static constexpr const char* kName = by_order<Order>("factor_by_rows", "factor_by_columns");
  static constexpr bool kHasTangent = true, kRunsAbreast = true;
  static constexpr const char *kInputs = "p", *kOutputs = "msv";
  static constexpr int kTerms = 3;

  template <class T>
  TS_INLINE static Array<T, 3> terms(T y) {
    const Hyperbolic<T> h(y);
    return {{h.tanh(), h.sech(), h.log_cosh()}};
  }

  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Array<N, 1> row(const Matrix& m, int64_t i) {
    auto* const factor = m.output(0) + i * m.size;
    N remaining = 1.0, log_diagonal = 0.0, log_jacobian = 0.0;
    double power = Order::jacobian_power(m.size, i);
    for (int64_t j = 0; j < i; ++j, --power) {
      const auto h = m.terms(Order::index(m.size, i, j));
      factor[j] = h[0] * remaining;
      remaining *= h[1], log_diagonal -= h[2], log_jacobian -= power * h[2];
    }
    factor[i] = remaining;
    fill(factor + i + 1, m.size - i - 1, 0);
    m.output(2)[i] = log_diagonal;
    return {{log_jacobian}};
  }

  template <class Matrix, class N>
  TS_INLINE static void finish(const Matrix& m, const Array<N, 1>& log_jacobian, Memo&) {
    m.store(1, log_jacobian[0]);
    if (is_nan(value_of(log_jacobian[0])))
      fill(m.output(0), m.size * m.size, kNaN), fill(m.output(2), m.size, kNaN);
  }
};

// y and the gradients in the three outputs of Constrain -> the gradient in y. An entry of L depends on its
// own y with the slope sech^2 p, and on each earlier y of its row with the slope -tanh times itself.
template <class Order>
struct ConstrainReverse : RowOp {
  static constexpr const char* kName = by_order<Order>("factor_by_rows_reverse", "factor_by_columns_reverse");
  static constexpr bool kHasTangent = true, kRunsAbreast = true;
  static constexpr const char *kInputs = "pmsv", *kOutputs = "p";
  static constexpr unsigned kOptional = 0b1010;
  static constexpr int kTerms = 2;

  template <class T>
  TS_INLINE static Array<T, 2> terms(T y) {
    const Hyperbolic<T> h(y);
    return {{h.tanh(), h.sech()}};
  }

  // The sum is NaN if any y is.
  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Array<N, 1> row(const Matrix& m, int64_t i) {
    auto* const gradient = m.output(0);
    const double power = Order::jacobian_power(m.size, i);
    const N in_jacobian = m.scalar(2);
    N later = m.has(3) ? m.at(3, i) : N(0.0), remaining = 1.0;
    if (!m.has(1)) {
      for (int64_t j = 0; j < i; ++j) {
        const int64_t n = Order::index(m.size, i, j);
        const N tanh = m.terms(n)[0];
        gradient[n] = -tanh * (later + in_jacobian * (power - double(j)));
        remaining += tanh;
      }
      return {{remaining}};
    }
    for (int64_t j = 0; j < i; ++j) {  // the output holds p(j) until the way back
      const int64_t n = Order::index(m.size, i, j);
      gradient[n] = remaining;
      remaining *= m.terms(n)[1];
    }
    later += m.at(1, i, i) * remaining;
    for (int64_t j = i - 1; j >= 0; --j) {
      const int64_t n = Order::index(m.size, i, j);
      const auto h = m.terms(n);
      const N own = m.at(1, i, j) * gradient[n];
      gradient[n] = own * h[1] * h[1] - h[0] * (later + in_jacobian * (power - double(j)));
      later += own * h[0];
    }
    return {{remaining}};
  }

  // A NaN matrix has a NaN gradient, unless it is masked out.
  template <class Matrix, class N>
  TS_INLINE static void finish(const Matrix& m, const Array<N, 1>& check, Memo&) {
    if (!is_nan(value_of(check[0]))) return;
    bool masked = m.scalar(2) == 0;
    for (int64_t i = 0; i < m.size; ++i) {
      masked = masked && (!m.has(3) || m.at(3, i) == 0);
      for (int64_t j = 0; m.has(1) && j < m.size; ++j) masked = masked && m.at(1, i, j) == 0;
    }
    fill(m.output(0), free_count(m), masked ? 0 : kNaN);
  }
};

// The norm of a growing vector, whose first entry is positive. No step waits for the last one's square root.
template <class N>
struct Norm {
  N value;
  decltype(value_of(value)) square;

  TS_INLINE explicit Norm(const N& first) : value(first), square(value_of(first) * value_of(first)) {}

  TS_INLINE void extend(const N& entry) {
    [[maybe_unused]] const auto x = value_of(entry), before = value_of(value);
    square += x * x;
    auto root = sqrt(square);
    if constexpr (!kIsAbreast<N>) {
      if (!(square > 0x1p-900 && square < 0x1p900)) root = ::hypot(before, x);
    }
    if constexpr (kIsDual<N>) {
      value = {root, before / root * value.tangent + x / root * entry.tangent};
    } else {
      value = root;
    }
  }
};

// Whether no square along a row can leave the range, from its least and its greatest norm.
template <class N>
TS_INLINE auto is_plain_row(const N& least, const N& greatest) {
  return least > N(0x1p-400) && greatest < N(0x1p400);
}

// asinh(entry / rest), given the norm of the two.
template <class N>
TS_INLINE N asinh_of_ratio(const N& entry, const N& rest, const N& norm) {
  const N size = abs(entry);
  if constexpr (!kIsAbreast<N>) {
    if (const double ratio = size / rest; !is_plain_row(rest, norm))
      return ::copysign(ratio < kInfinity ? ::asinh(ratio) : ::log(2 * size) - ::log(rest), entry);
  }
  return with_sign_of(entry, log_ratio(size + norm, rest, fma(size, size / (norm + rest), size)));
}

TS_INLINE Dual<double> asinh_of_ratio(const Dual<double>& entry, const Dual<double>& rest,
                                      const Dual<double>& norm) {
  return {asinh_of_ratio(entry.value, rest.value, norm.value),
          entry.tangent / norm.value - entry.value / norm.value * (rest.tangent / rest.value)};
}

// 0 for a row that a factor can have, else NaN. Lanes take only plain rows.
template <class N>
TS_INLINE Array<N, 1> check_row(const N& diagonal, const N& norm) {
  if constexpr (kIsAbreast<N>) {
    return {{select(is_plain_row(diagonal, norm), N(0.0), N(kNaN))}};
  } else {
    return {{diagonal > 0 && norm < kInfinity ? 0 : kNaN}};
  }
}

// L -> y = asinh(L(i, j) / the norm of the rest of the row). The textbook 1 - sum of squares would cancel.
template <class Order>
struct Free : RowOp {
  static constexpr const char* kName = by_order<Order>("free_by_rows", "free_by_columns");
  static constexpr bool kHasTangent = true, kRunsAbreast = true;
  static constexpr const char *kInputs = "m", *kOutputs = "p";

  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Array<N, 1> row(const Matrix& m, int64_t i) {
    Norm<N> norm(m.at(0, i, i));
    for (int64_t j = i - 1; j >= 0; --j) {
      const N entry = m.at(0, i, j), rest = norm.value;
      norm.extend(entry);
      m.output(0)[Order::index(m.size, i, j)] = asinh_of_ratio(entry, rest, norm.value);
    }
    return check_row(m.at(0, i, i), norm.value);
  }

  template <class Matrix, class N>
  TS_INLINE static void finish(const Matrix& m, const Array<N, 1>& check, Memo&) {
    if (is_nan(value_of(check[0]))) fill(m.output(0), free_count(m), kNaN);
  }
};

// L and the gradient g in y -> the gradient in L. With h(j) the norm of the row from j on and t = L / h, it
// is (g(j) - t(j) S(j)) / h(j), where S(j + 1) = S(j) (h(j + 1) / h(j))^2 + g(j) t(j).
template <class Order>
struct FreeReverse : RowOp {
  static constexpr const char* kName = by_order<Order>("free_by_rows_reverse", "free_by_columns_reverse");
  static constexpr bool kHasTangent = true, kRunsAbreast = true;
  static constexpr const char *kInputs = "mp", *kOutputs = "m";
  static constexpr unsigned kOptional = 0b10;

  template <class Matrix>
  TS_INLINE static typename Matrix::Number incoming(const Matrix& m, int64_t n) {
    return m.has(1) ? m.at(1, n) : typename Matrix::Number(0.0);
  }

  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Array<N, 1> row(const Matrix& m, int64_t i) {
    auto* const gradient = m.output(0) + i * m.size;  // holds h until the way back
    Norm<N> norm(m.at(0, i, i));
    gradient[i] = norm.value;
    for (int64_t j = i - 1; j >= 0; --j) norm.extend(m.at(0, i, j)), gradient[j] = norm.value;
    N earlier = 0.0;
    for (int64_t j = 0; j < i; ++j) {
      const N h = gradient[j], t = m.at(0, i, j) / h, shrink = gradient[j + 1] / h;
      const N g = incoming(m, Order::index(m.size, i, j));
      gradient[j] = (g - t * earlier) / h;
      earlier = earlier * shrink * shrink + g * t;
    }
    gradient[i] = -earlier / gradient[i];
    fill(gradient + i + 1, m.size - i - 1, 0);
    return check_row(m.at(0, i, i), norm.value);
  }

  template <class Matrix, class N>
  TS_INLINE static void finish(const Matrix& m, const Array<N, 1>& check, Memo&) {
    if (!is_nan(value_of(check[0]))) return;
    bool masked = true;
    for (int64_t n = 0; n < free_count(m); ++n) masked = masked && incoming(m, n) == 0;
    fill(m.output(0), m.size * m.size, masked ? 0 : kNaN);
  }
};

// L L' as a matrix product gave it -> the same, exactly symmetric and with a diagonal of exactly 1.
struct MirrorProduct : RowOp {
  static constexpr const char* kName = "mirror_product";
  static constexpr const char *kInputs = "m", *kOutputs = "m";

  template <class Matrix>
  TS_INLINE static Sum row(const Matrix& m, int64_t i) {
    auto* const result = m.output(0) + i * m.size;
    for (int64_t j = 0; j < i; ++j) result[j] = m.at(0, i, j);
    result[i] = is_nan(m.at(0, i, i)) ? kNaN : 1;
    for (int64_t j = i + 1; j < m.size; ++j) result[j] = m.at(0, j, i);
    return {};
  }
};

// M -> M + M' with zeros on the diagonal. Given a gradient in the result of MirrorProduct, that times L is
// the gradient in L.
struct MirrorProductReverse : RowOp {
  static constexpr const char* kName = "mirror_product_reverse";
  static constexpr const char *kInputs = "m", *kOutputs = "m";

  template <class Matrix>
  TS_INLINE static Sum row(const Matrix& m, int64_t i) {
    auto* const result = m.output(0) + i * m.size;
    for (int64_t j = 0; j < m.size; ++j) result[j] = m.at(0, i, j) + m.at(0, j, i);
    result[i] = 0;
    return {};
  }
};

// A matrix and a weight for each row -> their product, which is 0 for a weight of 0 even against NaN.
struct ScaleRows : RowOp {
  static constexpr const char* kName = "scale_rows";
  static constexpr const char *kInputs = "mv", *kOutputs = "m";

  template <class Matrix>
  TS_INLINE static Sum row(const Matrix& m, int64_t i) {
    auto* const result = m.output(0) + i * m.size;
    const double weight = m.at(1, i);
    for (int64_t j = 0; j < m.size; ++j) result[j] = weight == 0 ? 0 : weight * m.at(0, i, j);
    return {};
  }
};

// L and a tolerance -> how many rows are not those of a Cholesky factor, with a norm so near to 1.
struct CountBadRows : RowOp {
  static constexpr const char* kName = "count_bad_rows";
  static constexpr const char *kInputs = "ms", *kOutputs = "s";
  static constexpr bool kRunsAbreast = true;

  // An infinite tolerance allows squares that overflow, but no infinite entry, for which x - x is NaN.
  template <class Matrix, class N = typename Matrix::Number>
  TS_INLINE static Array<N, 1> row(const Matrix& m, int64_t i) {
    const N zero = 0.0;
    N square = zero, faults = zero;
    for (int64_t j = 0; j <= i; ++j) square += m.at(0, i, j) * m.at(0, i, j);
    for (int64_t j = 0; any(square == N(kInfinity)) && j <= i; ++j) faults += m.at(0, i, j) - m.at(0, i, j);
    auto good = faults == zero && m.at(0, i, i) > zero && abs(sqrt(square) - N(1.0)) <= m.scalar(1);
    for (int64_t j = i + 1; j < m.size; ++j) good = good & (m.at(0, i, j) == zero);
    return {{select(good, zero, N(1.0))}};
  }

  template <class Matrix>
  TS_INLINE static void finish(const Matrix& m, const Sum& count, Memo&) {
    m.store(0, count[0]);
  }
};

// A matrix -> a hash of its bits, as an integer in a double. It tells whether the matrix has been written to.
struct Fingerprint : RowOp {
  static constexpr const char* kName = "fingerprint";
  static constexpr const char *kInputs = "m", *kOutputs = "s";

  TS_INLINE static uint64_t fold(uint64_t bits) { return bits ^ (bits >> 31); }
  TS_INLINE static uint64_t mix(uint64_t bits) { return fold(bits) * 0x9e3779b97f4a7c15; }

  // Each product is folded again: in a sum of plain products two changes of sign could cancel.
  // A short row would not fill the CPU's vectors, so the first rows take the entries of the others.
  template <class Matrix>
  TS_INLINE static Sum row(const Matrix& m, int64_t i) {
    const int64_t stretch = m.size > 128 ? m.size : 128, first = i * stretch, left = m.size * m.size - first;
    if (left <= 0) return {};
    uint64_t hash = 0, place = mix(uint64_t(i) + 1);
    for (int64_t n = 0; n < (left < stretch ? left : stretch); ++n, place += 0xbf58476d1ce4e5b9)
      hash += fold(mix(bit_cast<uint64_t>(m.at(0, first + n)) + place));
    return {{double(int64_t(mix(hash) >> 20))}};
  }

  template <class Matrix>
  TS_INLINE static void finish(const Matrix& m, const Sum& hash, Memo&) {
    m.store(0, hash[0]);
  }
};

using Family =
    OpList<Constrain<ByRows>, Constrain<ByColumns>, ConstrainReverse<ByRows>, ConstrainReverse<ByColumns>,
           Free<ByRows>, Free<ByColumns>, FreeReverse<ByRows>, FreeReverse<ByColumns>, MirrorProduct,
           MirrorProductReverse, ScaleRows, CountBadRows, Fingerprint>;

}  // namespace ts::correlation
