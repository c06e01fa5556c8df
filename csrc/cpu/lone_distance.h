// Second derivatives of distances.h's results, for rows that each have their own L. LAPACK is slow on those.
#pragma once

#include "cpu/rows.h"
#include "cpu/tangents.h"
#include "math/whitening.h"

namespace ts::cpu {

// y, mu, L and the gradients in the first two outputs -> the squared distance, the log determinant, and the
// gradients in y - mu and in L. It runs only as a Tangent, on a valid L.
struct LoneDistance : RowOp {
  static constexpr const char* kName = "lone_distance";
  static constexpr const char *kInputs = "vvmss", *kOutputs = "ssvm";
  using N = Dual<double>;
  using Memo = std::vector<N>;

  template <class Matrix>
  TS_INLINE static Array<N, 1> row(const Matrix& m, int64_t i) {
    const N diagonal = m.at(2, i, i);
    N* const in_factor = m.output(3) + i * m.size;
    std::fill_n(in_factor, m.size, N(0));
    in_factor[i] = m.scalar(4) / diagonal;
    return {{{0, diagonal.tangent / diagonal.value}}};  // the logarithm itself is not needed
  }

  template <class Matrix>
  TS_INLINE static void finish(const Matrix& m, const Array<N, 1>& log_determinant, Memo& w) {
    w.resize(m.size);
    for (int64_t i = 0; i < m.size; ++i) w[i] = m.at(0, i) - m.at(1, i);
    const auto factor = [&](int64_t i, int64_t j) { return m.at(2, i, j); };
    m.store(0, whiten(m.size, factor, w.data())), m.store(1, log_determinant[0]);
    whiten_reverse(m.size, factor, w.data(), m.scalar(3), m.output(2), m.output(3), m.size);
  }
};

inline bool add_lone_distance() {
  add_row_op<Tangent<LoneDistance>, RunMatrices>(nullptr, run_matrices<Tangent<LoneDistance>, double>);
  return true;
}

}  // namespace ts::cpu
