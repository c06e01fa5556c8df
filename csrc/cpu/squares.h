// The O(K^3) steps on correlation matrices, as row ops that only the CPU has. On small matrices LAPACK spends
// most of its time outside its arithmetic. They work in double, and read only the lower half of a factor.
#pragma once

#include <vector>

#include "cpu/rows.h"

namespace ts::cpu {

// A K x K matrix whose rows are padded with zeros to whole packs.
class Square {
  using P = Pack<double>;
  static constexpr int kWidth = P::size;

 public:
  explicit Square(int size)
      : size_(size), stride_(whole_packs<double>(size)), packs_(size * stride_ / kWidth, P(0)) {}

  double* operator[](int i) { return reinterpret_cast<double*>(packs_.data()) + i * stride_; }
  const double* operator[](int i) const {
    return reinterpret_cast<const double*>(packs_.data()) + i * stride_;
  }

  // With `lower`, the entries above the diagonal are left as they are.
  void load(const Operand& input, const Extent& extent, int64_t offset, bool lower) {
    visit(input.dtype, [&](auto type) {
      const auto copy = [&](int64_t step) {
        for (int i = 0; i < size_; ++i) {
          double* __restrict const row = (*this)[i];
          const int64_t first = offset + i * extent.row_stride;
          const int end = lower ? i + 1 : size_;
          for (int j = 0; j < end; ++j) row[j] = double(read<decltype(type)>(input.data, first + j * step));
        }
      };
      extent.column_stride == 1 ? copy(1) : copy(extent.column_stride);
    });
  }

  // The sum over k in [first, last) of weights[k step] times row k, in the packs that hold columns [begin,
  // end).
  TS_INLINE void combine_rows(const double* weights, int step, int first, int last, int begin, int end,
                              double* result) const {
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
  TS_INLINE void combine(const double* weights, int step, int first, int last, int column,
                         double* result) const {
    P even[Packs], odd[Packs];
    for (int j = 0; j < Packs; ++j) even[j] = odd[j] = P(0);
    const auto add = [&](int k, P* sums) {
      for (int j = 0; j < Packs; ++j)
        sums[j] = fma(P(weights[k * step]), P::load_unaligned((*this)[k] + column + j * kWidth), sums[j]);
    };
    int k = first;
    for (; k + 1 < last; k += 2) add(k, even), add(k + 1, odd);
    if (k < last) add(k, even);
    for (int j = 0; j < Packs; ++j) (even[j] + odd[j]).store_unaligned(result + column + j * kWidth);
  }

  int size_, stride_;
  std::vector<P> packs_;
};

// The view of one matrix, with room to work in. A step may rely on the zeros that it leaves in a Square.
template <class Op, class Real>
struct SquareWork : MatrixBase<Op, Real> {
  const Extent* extents;
  int n;
  Square a, b, c;

  explicit SquareWork(const Matrices& matrices)
      : extents(matrices.extents), n(int(matrices.size)), a(n), b(n), c(n) {}

  void load(int k, Square& to, bool lower) const {
    to.load(this->operands[k], extents[k], this->offsets[k], lower);
  }

  // Writes entry(i, j) for j <= i, and above the diagonal its mirror image or zero.
  template <class Entry>
  void write(bool mirrors, const Entry& entry) const {
    Real* __restrict const result = this->output(0);
    if (!mirrors) std::fill_n(result, n * n, Real(0));
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) result[i * n + j] = Real(entry(i, j));
    }
    for (int i = 0; mirrors && i < n; ++i) {
      for (int j = 0; j < i; ++j) result[j * n + i] = result[i * n + j];
    }
  }

  void invert_lower(const Square& factor, Square& inverse) const {
    for (int i = 0; i < n; ++i) {
      double* const row = inverse[i];
      const double reciprocal = 1 / factor[i][i];
      inverse.combine_rows(factor[i], 1, 0, i, 0, i + 1, row);
      for (int j = 0; j <= i; j += Pack<double>::size) {
        const auto column = lane_numbers() + double(j);
        const auto scaled = Pack<double>::load_unaligned(row + j) * -reciprocal;
        select(column < double(i), scaled,
               select(column == double(i), Pack<double>(reciprocal), Pack<double>(0)))
            .store_unaligned(row + j);
      }
    }
  }

  TS_INLINE static Pack<double> lane_numbers() {
    constexpr double kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return Pack<double>::load_unaligned(kNumbers);
  }
};

// L -> L L', with a diagonal of exactly 1, or NaN.
struct CorrelationsOfFactor : RowOp {
  static constexpr const char* kName = "correlations_of_factor";
  static constexpr const char *kInputs = "m", *kOutputs = "m";

  template <class Work>
  static void run(Work& m) {
    m.load(0, m.a, true);
    for (int i = 0; i < m.n; ++i) {
      for (int j = 0; j <= i; ++j) m.b[j][i] = m.a[i][j];
    }
    for (int i = 0; i < m.n; ++i) {
      m.b.combine_rows(m.a[i], 1, 0, i + 1, 0, i + 1, m.c[i]);
    }
    for (int i = 0; i < m.n; ++i) m.c[i][i] = is_nan(m.c[i][i]) ? kNaN : 1;
    m.write(true, [&](int i, int j) { return m.c[i][j]; });
  }
};

// L and a gradient G in that result -> the gradient in L: the lower half of (G + G') L, without G's diagonal.
// An L of NaN gives zeros for a G of zeros.
struct CorrelationsOfFactorReverse : RowOp {
  static constexpr const char* kName = "correlations_of_factor_reverse";
  static constexpr const char *kInputs = "mm", *kOutputs = "m";

  template <class Work>
  static void run(Work& m) {
    m.load(0, m.a, true), m.load(1, m.b, false);
    for (int i = 0; i < m.n; ++i) {
      for (int j = 0; j < i; ++j) m.b[i][j] = m.b[j][i] = m.b[i][j] + m.b[j][i];
      m.b[i][i] = 0;
    }
    for (int i = 0; is_nan(m.a[0][0]) && i < m.n; ++i) std::fill_n(m.a[m.n - 1 - i], m.n - i, 1.0);
    for (int i = 0; i < m.n; ++i) m.a.combine_rows(m.b[i], 1, 0, m.n, 0, i + 1, m.c[i]);
    m.write(false, [&](int i, int j) { return m.c[i][j]; });
  }
};

// M -> the Cholesky factor of (M + M') / 2, or NaN where it has none that is finite.
struct Cholesky : RowOp {
  static constexpr const char* kName = "cholesky";
  static constexpr const char *kInputs = "m", *kOutputs = "m";

  template <class Work>
  static void run(Work& m) {
    Square &matrix = m.a, &upper = m.b, &symmetric = m.c;
    m.load(0, matrix, false);
    for (int i = 0; i < m.n; ++i) {
      for (int j = i; j < m.n; ++j) symmetric[i][j] = 0.5 * matrix[i][j] + 0.5 * matrix[j][i];
    }
    // What the packs leave below the diagonal of `upper` is never used.
    constexpr int kWidth = Pack<double>::size;
    bool fails = false;
    for (int i = 0; i < m.n; ++i) {
      double* const row = upper[i];
      upper.combine_rows(upper[0] + i, upper.stride(), 0, i, i, m.n, row);
      const double pivot = symmetric[i][i] - row[i], root = std::sqrt(pivot);
      fails |= !is_positive(pivot);
      for (int j = i / kWidth * kWidth; j < m.n; j += kWidth) {
        const auto rest =
            Pack<double>::load_unaligned(symmetric[i] + j) - Pack<double>::load_unaligned(row + j);
        select(m.lane_numbers() + double(j) > double(i), rest / root, Pack<double>(root))
            .store_unaligned(row + j);
      }
    }
    m.write(false, [&](int i, int j) { return fails ? kNaN : upper[j][i]; });
  }
};

// L and a gradient G in L -> the gradient in M: the symmetric part of L^-T P L^-1, where P is the lower half
// of L' G with half its diagonal. An L of NaN counts as the identity.
struct CholeskyReverse : RowOp {
  static constexpr const char* kName = "cholesky_reverse";
  static constexpr const char *kInputs = "mm", *kOutputs = "m";

  template <class Work>
  static void run(Work& m) {
    Square &factor = m.a, &inverse = m.b, &other = m.c;
    m.load(0, factor, true), m.load(1, other, false);
    for (int i = m.n - 1; is_nan(factor[0][0]) && i >= 0; --i)
      std::fill_n(factor[i], i, 0.0), factor[i][i] = 1;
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

  template <class Work>
  static void run(Work& m) {
    const double weight = m.scalar(1);
    if (weight == 0) return void(std::fill_n(m.output(0), m.n * m.n, 0));
    m.load(0, m.a, true);
    m.invert_lower(m.a, m.b);
    for (int i = 0; i < m.n; ++i) m.b.combine_rows(m.b[0] + i, m.b.stride(), i, m.n, 0, i + 1, m.c[i]);
    m.write(true, [&](int i, int j) { return weight * m.c[i][j]; });
  }
};

template <class Op, class Real>
void run_squares(const Job& job, int64_t first, int64_t end) {
  if (job.matrices->size > 1 << 14) throw std::invalid_argument("the matrices are too large for this op");
  const Batch<RowTraits<Op>::kInputs, RowTraits<Op>::kOutputs> batch(job);
  SquareWork<Op, Real> work(*job.matrices);
  work.operands = batch.operands, work.size = work.n;
  for (int64_t index = first; index < end; ++index) {
    work.offsets = batch.offsets(index);
    Op::run(work);
  }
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
