// The O(K^3) steps on correlation matrices, as row ops that only the CPU has. On small matrices LAPACK spends
// most of its time outside its arithmetic. They work in double, and read only the lower half of a factor.
#pragma once

#include <tuple>
#include <vector>

#include "cpu/rows.h"

namespace ts::cpu {

// A K x K matrix of numbers N. Those are doubles, and then its rows are padded with zeros to whole packs, or
// packs with a matrix in each lane.
template <class N>
class Square {
  using P = Pack<double>;

 public:
  static constexpr int kWidth = sizeof(P) / sizeof(N);  // the entries of a row that make up a pack

  Square(int size, Ahead& ahead)
      : stride_((size + kWidth - 1) / kWidth * kWidth),
        packs_(size * stride_ / kWidth + P::size, P(0)),
        ahead_(ahead) {}

  N* operator[](int i) { return reinterpret_cast<N*>(packs_.data()) + i * stride_; }
  const N* operator[](int i) const { return reinterpret_cast<const N*>(packs_.data()) + i * stride_; }

  double* lanes() { return reinterpret_cast<double*>(packs_.data()); }

  // The pack that begins at an entry, and the column of each of its lanes.
  TS_INLINE static P& pack_at(N* entry) { return *reinterpret_cast<P*>(entry); }
  TS_INLINE static const P& pack_at(const N* entry) { return *reinterpret_cast<const P*>(entry); }
  TS_INLINE static P columns_from(int column) {
    constexpr double kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return kWidth == 1 ? P(double(column)) : P::load_unaligned(kNumbers) + double(column);
  }

  // The sum over k in [first, last) of weights[k step] times row k, in the packs that hold columns [begin,
  // end).
  TS_INLINE void combine_rows(const N* weights, int step, int first, int last, int begin, int end,
                              N* result) const {
    int column = begin / kWidth * kWidth;
    for (; column + 3 * kWidth < end; column += 4 * kWidth)
      combine<4>(weights, step, first, last, column, result);
    if (column + 2 * kWidth < end) return combine<3>(weights, step, first, last, column, result);
    if (column + kWidth < end) return combine<2>(weights, step, first, last, column, result);
    if (column < end) combine<1>(weights, step, first, last, column, result);
  }

  int stride() const { return stride_; }

 private:
  template <int Packs>
  TS_INLINE void combine(const N* weights, int step, int first, int last, int column, N* result) const {
    if (kWidth == 1) ahead_.fetch(std::max(Packs * (last - first) / 4, 4));
    P even[Packs], odd[Packs];
    for (int j = 0; j < Packs; ++j) even[j] = odd[j] = P(0);
    const auto add = [&](int k, P* sums) {
      for (int j = 0; j < Packs; ++j)
        sums[j] = fma(P(weights[k * step]), pack_at((*this)[k] + column + j * kWidth), sums[j]);
    };
    int k = first;
    for (; k + 1 < last; k += 2) add(k, even), add(k + 1, odd);
    if (k < last) add(k, even);
    for (int j = 0; j < Packs; ++j) pack_at(result + column + j * kWidth) = even[j] + odd[j];
  }

  int stride_;
  std::vector<P> packs_;
  Ahead& ahead_;
};

// The view of one matrix or of several abreast, with room to work in. A step may rely on the zeros that it
// leaves in a Square.
template <class Op, class Real, class N>
class SquareWork {
  using P = Pack<double>;
  using Traits = RowTraits<Op>;

 public:
  using Number = N;
  static constexpr int kMatrices = sizeof(N) / sizeof(double);
  const int n;
  Ahead ahead;
  Square<N> a, b, c;

  explicit SquareWork(const Job& job)
      : n(int(job.matrices->size)),
        a(n, ahead),
        b(n, ahead),
        c(n, ahead),
        result_(kMatrices > 1 ? n : 0, ahead),
        job_(job),
        batch_(job) {}

  // Runs whole sets of kMatrices, and returns where it stopped.
  int64_t run(int64_t first, int64_t end) {
    for (; first + kMatrices <= end; first += kMatrices) {
      for (int lane = 0; lane < kMatrices; ++lane)
        each_[lane] = {batch_.operands, batch_.offsets(first + lane), n};
      if (kMatrices > 1) ahead.template aim<Op>(batch_, n, first, kMatrices);
      Op::run(*this);
    }
    return first;
  }

  N scalar(int k) const {
    double scalars[kMatrices];
    for (int lane = 0; lane < kMatrices; ++lane) scalars[lane] = each_[lane].scalar(k);
    return ts::bit_cast<N>(scalars);
  }

  // With `lower`, only the lower half is read.
  void load(int k, Square<N>& to, bool lower) {
    job_.inputs[k].dtype == DType::kFloat32 ? load_from<float>(k, to, lower)
                                            : load_from<double>(k, to, lower);
  }

  // Writes entry(i, j) for j <= i, and above the diagonal its mirror image or zero.
  template <class Entry>
  void write(bool mirrors, const Entry& entry) {
    const auto fill = [&, n = n](auto* __restrict result) {
      using Stored = std::remove_reference_t<decltype(*result)>;
      if (!mirrors && kMatrices == 1) std::fill_n(result, n * n, Stored(0.0));
      for (int i = 0; i < n; ++i) {
        for (int j = 0; j <= i; ++j) result[i * n + j] = Stored(entry(i, j));
      }
      for (int i = 0; mirrors && i < n; ++i) {
        for (int j = 0; j < i; ++j) result[j * n + i] = result[i * n + j];
      }
    };
    if constexpr (kMatrices == 1) {
      fill(each_[0].output(0));
    } else {
      fill(result_[0]), deinterleave(result_.lanes(), n * n, each_[0].output(0));
    }
  }

  // Where a factor is NaN, puts entry(i, j) in its lower half.
  template <class Entry>
  void replace_nan(Square<N>& factor, const Entry& entry) const {
    const auto is_kept = factor[0][0] == factor[0][0];
    for (int i = 0; !all(is_kept) && i < n; ++i) {
      for (int j = 0; j <= i; ++j) factor[i][j] = select(is_kept, factor[i][j], N(entry(i, j)));
    }
  }

  void invert_lower(const Square<N>& factor, Square<N>& inverse) const {
    for (int i = 0; i < n; ++i) {
      N* const row = inverse[i];
      const P reciprocal(N(1.0) / factor[i][i]), diagonal{double(i)};
      inverse.combine_rows(factor[i], 1, 0, i, 0, i + 1, row);
      for (int j = 0; j <= i; j += a.kWidth) {
        const P column = a.columns_from(j), scaled = a.pack_at(row + j) * -reciprocal;
        a.pack_at(row + j) = select(column < diagonal, scaled, select(column == diagonal, reciprocal, P(0)));
      }
    }
  }

 private:
  template <class Stored>
  void load_from(int k, Square<N>& to, bool lower) {
    const Stored* arrays[kMatrices];
    for (int lane = 0; lane < kMatrices; ++lane) {
      arrays[lane] = std::get<PartReader<Stored>>(readers_[k][lane])
                         .read_at(job_.inputs[k], job_.matrices->extents[k], each_[lane].offsets[k]);
    }
    if constexpr (kMatrices == 1) {
      for (int i = 0; i < n; ++i) std::copy_n(arrays[0] + i * n, lower ? i + 1 : n, to[i]);
    } else {
      interleave(arrays, n * n, to.lanes());
      for (int i = 0; lower && i < n; ++i) std::fill(to[i] + i + 1, to[i] + n, P(0));
    }
  }

  Square<N> result_;
  const Job& job_;
  const Batch<Traits::kInputs, Traits::kOutputs> batch_;
  MatrixBase<Op, Real> each_[kMatrices];
  std::tuple<PartReader<float>, PartReader<double>> readers_[Traits::kInputs][kMatrices];
};

// L -> L L', with a diagonal of exactly 1, or NaN.
struct CorrelationsOfFactor : RowOp {
  static constexpr const char* kName = "correlations_of_factor";
  static constexpr const char *kInputs = "m", *kOutputs = "m";

  template <class Work, class N = typename Work::Number>
  static void run(Work& m) {
    m.load(0, m.a, true);
    for (int i = 0; i < m.n; ++i) {
      for (int j = 0; j <= i; ++j) m.b[j][i] = m.a[i][j];
    }
    for (int i = 0; i < m.n; ++i) {
      m.b.combine_rows(m.a[i], 1, 0, i + 1, 0, i + 1, m.c[i]);
    }
    for (int i = 0; i < m.n; ++i) m.c[i][i] = select(m.c[i][i] == m.c[i][i], N(1.0), N(kNaN));
    m.write(true, [&](int i, int j) { return m.c[i][j]; });
  }
};

// L and a gradient G in that result -> the gradient in L: the lower half of (G + G') L, without G's diagonal.
// An L of NaN gives zeros for a G of zeros.
struct CorrelationsOfFactorReverse : RowOp {
  static constexpr const char* kName = "correlations_of_factor_reverse";
  static constexpr const char *kInputs = "mm", *kOutputs = "m";

  template <class Work, class N = typename Work::Number>
  static void run(Work& m) {
    m.load(0, m.a, true), m.load(1, m.b, false);
    for (int i = 0; i < m.n; ++i) {
      for (int j = 0; j < i; ++j) m.b[i][j] = m.b[j][i] = m.b[i][j] + m.b[j][i];
      m.b[i][i] = 0.0;
    }
    m.replace_nan(m.a, [](int, int) { return 1.0; });
    for (int i = 0; i < m.n; ++i) m.a.combine_rows(m.b[i], 1, 0, m.n, 0, i + 1, m.c[i]);
    m.write(false, [&](int i, int j) { return m.c[i][j]; });
  }
};

// M -> the Cholesky factor of (M + M') / 2, or NaN where it has none that is finite.
struct Cholesky : RowOp {
  static constexpr const char* kName = "cholesky";
  static constexpr const char *kInputs = "m", *kOutputs = "m";

  template <class Work, class N = typename Work::Number>
  static void run(Work& m) {
    auto &matrix = m.a, &upper = m.b, &symmetric = m.c;
    m.load(0, matrix, false);
    for (int i = 0; i < m.n; ++i) {
      for (int j = i; j < m.n; ++j) symmetric[i][j] = 0.5 * matrix[i][j] + 0.5 * matrix[j][i];
    }
    // What the packs leave below the diagonal of `upper` is never used.
    using P = Pack<double>;
    constexpr int kWidth = Square<N>::kWidth;
    auto holds = N(0.0) == N(0.0);
    for (int i = 0; i < m.n; ++i) {
      N* const row = upper[i];
      upper.combine_rows(upper[0] + i, upper.stride(), 0, i, i, m.n, row);
      const N pivot = symmetric[i][i] - row[i];
      const P root(sqrt(pivot));
      holds = holds && pivot > N(0.0) && pivot < N(kInfinity);
      for (int j = i / kWidth * kWidth; j < m.n; j += kWidth) {
        const P rest = upper.pack_at(symmetric[i] + j) - upper.pack_at(row + j);
        upper.pack_at(row + j) = select(upper.columns_from(j) > double(i), rest / root, root);
      }
    }
    m.write(false, [&](int i, int j) { return select(holds, upper[j][i], N(kNaN)); });
  }
};

// L and a gradient G in L -> the gradient in M: the symmetric part of L^-T P L^-1, where P is the lower half
// of L' G with half its diagonal. An L of NaN counts as the identity.
struct CholeskyReverse : RowOp {
  static constexpr const char* kName = "cholesky_reverse";
  static constexpr const char *kInputs = "mm", *kOutputs = "m";

  template <class Work, class N = typename Work::Number>
  static void run(Work& m) {
    auto &factor = m.a, &inverse = m.b, &other = m.c;
    m.load(0, factor, true), m.load(1, other, false);
    m.replace_nan(factor, [](int i, int j) { return double(i == j); });
    m.invert_lower(factor, inverse);
    // Each product overwrites rows that it no longer needs.
    for (int i = 0; i < m.n; ++i)
      other.combine_rows(factor[0] + i, factor.stride(), i, m.n, 0, i + 1, other[i]);
    for (int i = 0; i < m.n; ++i) other[i][i] *= 0.5;
    for (int i = 0; i < m.n; ++i) inverse.combine_rows(other[i], 1, 0, i + 1, 0, m.n, factor[i]);
    for (int i = 0; i < m.n; ++i)
      factor.combine_rows(inverse[0] + i, inverse.stride(), i, m.n, 0, m.n, other[i]);
    m.write(true, [&](int i, int j) { return 0.5 * other[i][j] + 0.5 * other[j][i]; });
  }
};

// L and a weight -> the weight times the inverse of L L', which is 0 for a weight of 0 even against NaN.
struct WeightedInverse : RowOp {
  static constexpr const char* kName = "weighted_inverse";
  static constexpr const char *kInputs = "ms", *kOutputs = "m";

  template <class Work, class N = typename Work::Number>
  static void run(Work& m) {
    const N weight = m.scalar(1), zero = 0.0;
    if (all(weight == zero)) return m.write(true, [&](int, int) { return zero; });
    m.load(0, m.a, true);
    m.invert_lower(m.a, m.b);
    for (int i = 0; i < m.n; ++i) m.b.combine_rows(m.b[0] + i, m.b.stride(), i, m.n, 0, i + 1, m.c[i]);
    m.write(true, [&](int i, int j) { return select(weight == zero, zero, weight * m.c[i][j]); });
  }
};

template <class Op, class Real>
void run_squares(const Job& job, int64_t first, int64_t end) {
  if (job.matrices->size > 1 << 14) throw std::invalid_argument("the matrices are too large for this op");
  constexpr int kLargest = 32;
  if (go_abreast<double>(job.matrices->size, kLargest, end - first))
    first = SquareWork<Op, Real, Pack<double>>(job).run(first, end);
  if (first < end) SquareWork<Op, Real, double>(job).run(first, end);
}

inline bool add_square_ops() {
  using Ops =
      OpList<CorrelationsOfFactor, CorrelationsOfFactorReverse, Cholesky, CholeskyReverse, WeightedInverse>;
  return for_each_op(Ops{}, [](auto op) {
    using Op = decltype(op);
    add_row_op<Op, RunMatrices>(run_squares<Op, float>, run_squares<Op, double>);
  });
}

}  // namespace ts::cpu
