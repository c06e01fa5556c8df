// The coordinates of a correlation matrix.
//
// Entry (i, j) below the diagonal has the partial correlation tanh y. Row i of the Cholesky factor is
//     L(i, j) = tanh y(i, j) p(j),    L(i, i) = p(i),    p(j) = the product over k < j of sech y(i, k),
// which subtracts nothing. Under LKJ(eta) the y are independent, with the density sech(y)^(2 b) / B(1/2, b)
// and b = eta + (K - 2 - j) / 2 (Lewandowski, Kurowicka and Joe, 2009). Indices start at 0.
#pragma once

#include <cstdint>

#include "core/platform.h"

namespace ts {

// y in the order of Stan's cholesky_factor_corr, and the transform to L.
struct ByRows {
  TS_INLINE static int64_t index(int64_t, int64_t i, int64_t j) { return i * (i - 1) / 2 + j; }
  // The log Jacobian is minus the sum over j of (this - j) log cosh y(i, j).
  TS_INLINE static double jacobian_power(int64_t, int64_t i) { return double(i + 1); }
  // The density is proportional to the product of L(i, i)^(2 (eta - 1) + this).
  TS_INLINE static double density_power(int64_t size, int64_t i) { return double(size - 1 - i); }
};

// y in the order of Stan's corr_matrix, and the transform to L L'.
struct ByColumns {
  TS_INLINE static int64_t index(int64_t size, int64_t i, int64_t j) {
    return j * (2 * size - j - 3) / 2 + i - 1;
  }
  TS_INLINE static double jacobian_power(int64_t size, int64_t) { return double(size); }
  TS_INLINE static double density_power(int64_t, int64_t) { return 0; }
};

}  // namespace ts
