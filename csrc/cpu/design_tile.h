// The two products of a regression, x beta and x' w, for a tile of rows. The tile stays in cache between
// them, so x is read from memory once.
#pragma once

#include <memory>
#include <vector>

#include "cpu/sums.h"

namespace ts::cpu {

// Rows in a tile: few enough for the second-level cache, and whole packs.
template <class Real>
int design_tile_rows(int64_t columns) {
  constexpr int64_t kCacheBytes = 128 << 10, kWidth = Pack<Real>::size;
  const int64_t rows = kCacheBytes / sizeof(Real) / std::max<int64_t>(columns, 1);
  return int(std::clamp<int64_t>(rows / kWidth * kWidth, kWidth, kTileSize<Real>));
}

template <class Real>
class DesignTile {
  using P = Pack<Real>;
  static constexpr int kWidth = P::size;

 public:
  DesignTile(const Job& job, int longest)
      : regression_(*job.regression),
        columns_(regression_.columns),
        row_stride_(regression_.x.strides[job.rank - 1]),
        end_of_x_((job.sizes[job.rank - 1] - 1) * row_stride_ + columns_),
        padded_columns_((columns_ + kWidth - 1) / kWidth * kWidth),
        // With many betas a copy by columns pays for itself: it needs no sums across a pack.
        reads_rows_(holds<Real>(regression_.x) && regression_.x_column_stride == 1 && columns_ > 2 &&
                    job.elements() < 8 * job.sizes[job.rank - 1]),
        beta_(padded_columns_),
        copy_(new Real[whole_packs<Real>(longest) * columns_]) {}

  // Turns to the `length` rows that start at an offset into x, and has the op's kernel fetch the next ones.
  void move_to(int64_t offset, int length, TileArguments<Real>& tile) {
    if (offset == offset_ && length == length_) return;
    offset_ = offset, length_ = length;
    // Whole packs are read along a row, and that must not pass the end of x.
    by_rows_ = reads_rows_ && offset + (length - 1) * row_stride_ + padded_columns_ <= end_of_x_;
    const bool by_columns =
        holds<Real>(regression_.x) && row_stride_ == 1 && length == whole_packs<Real>(length);
    if (by_rows_ || by_columns) {
      x_ = static_cast<const Real*>(regression_.x.data) + offset;
      column_stride_ = regression_.x_column_stride;
    } else {
      copy_by_columns();
    }
    ahead_ = {};
    if (by_rows_ && row_stride_ <= 2 * columns_ && offset + 2 * length * row_stride_ <= end_of_x_) {
      // Memory cannot bring the next rows in the time of the op's kernel alone, so the product asks for some.
      const int lines = int((row_stride_ * sizeof(P) + 63) / 64), packs = (length + kWidth - 1) / kWidth;
      ahead_ = {reinterpret_cast<const char*>(x_ + length * row_stride_), lines / 3};
      tile.upcoming[tile.upcoming_count++] = {ahead_.address + packs * ahead_.lines * 64,
                                              lines - ahead_.lines};
    }
  }

  // dots = x beta, or NaN where that is not finite.
  void multiply(int64_t beta_offset, Real* dots) {
    if (beta_offset != beta_offset_) {
      beta_offset_ = beta_offset;
      for (int64_t k = 0; k < columns_; ++k) {
        beta_[k] =
            Real(regression_.beta.load<double>(beta_offset + k * regression_.beta_column_stride, false));
      }
    }
    for (int start = 0; start < length_; start += kWidth) {
      ahead_.fetch(start / kWidth, 1);
      const P dot = !by_rows_                   ? dots_of_columns(start)
                    : start + kWidth <= length_ ? dots_of_rows<true>(start)
                                                : dots_of_rows<false>(start);
      (dot + (dot - dot)).store_unaligned(dots + start);
    }
  }

  // totals += x' weights. A row whose weight is zero adds nothing, even if it holds NaN.
  void pull_back(Real* weights, double* totals) const {
    if (by_rows_) {
      int64_t column = 0;
      for (; column + 3 * kWidth <= padded_columns_; column += 3 * kWidth)
        pull_rows<3>(weights, column, totals);
      if (padded_columns_ - column == 2 * kWidth) pull_rows<2>(weights, column, totals);
      if (padded_columns_ - column == kWidth) pull_rows<1>(weights, column, totals);
      return;
    }
    std::fill(weights + length_, weights + whole_packs<Real>(length_), Real(0));
    for (int64_t k = 0; k < columns_; ++k) {
      P sum(0);
      for (int start = 0; start < length_; start += kWidth) {
        sum += weighted(P::load_unaligned(weights + start), x_ + k * column_stride_ + start);
      }
      totals[k] += reduce_add(sum);
    }
  }

 private:
  TS_INLINE static P weighted(const P& weight, const Real* x) {
    return select(weight == P(0), P(0), weight * P::load_unaligned(x));
  }

  void copy_by_columns() {
    x_ = copy_.get();
    column_stride_ = whole_packs<Real>(length_);
    visit(regression_.x.dtype, [&](auto type) {
      for (int64_t k = 0; k < columns_; ++k) {
        Real* column = copy_.get() + k * column_stride_;
        const int64_t first = offset_ + k * regression_.x_column_stride;
        for (int i = 0; i < length_; ++i)
          column[i] = Real(read<decltype(type)>(regression_.x.data, first + i * row_stride_));
        pad(column, length_);
      }
    });
  }

  TS_INLINE P dots_of_columns(int start) const {
    P dot(0);
    for (int64_t k = 0; k < columns_; ++k)
      dot = fma(P::load_unaligned(x_ + k * column_stride_ + start), P(beta_[k]), dot);
    return dot;
  }

  // One pack of partial sums for each row, then all of them summed across at once.
  template <bool IsWhole>
  TS_INLINE P dots_of_rows(int start) const {
    const int64_t last = padded_columns_ - kWidth, stride = row_stride_;
    const auto in_row = P::batch_bool_type::from_mask((uint64_t(1) << (columns_ - last)) - 1);
    const Real* const first = x_ + start * stride;
    const auto row = [&](int i) { return first + (IsWhole ? i : std::min(i, length_ - 1 - start)) * stride; };
    P sums[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i)
      sums[i] = select(in_row, P::load_unaligned(row(i) + last) * P::load_unaligned(&beta_[last]), P(0));
    for (int64_t k = 0; k < last; k += kWidth) {
      const P beta = P::load_unaligned(&beta_[k]);
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) sums[i] = fma(P::load_unaligned(row(i) + k), beta, sums[i]);
    }
    return sums_across(sums);
  }

  // `Packs` packs of columns from `column` on. Zero weights need a look only if a sum is not finite.
  template <int Packs>
  void pull_rows(const Real* weights, int64_t column, double* totals) const {
    const int count = int(std::min<int64_t>(Packs * kWidth, columns_ - column));
    Real sums[Packs * kWidth];
    sum_rows<Packs, false>(weights, column, sums);
    if (!std::all_of(sums, sums + count, [](Real sum) { return std::isfinite(sum); }))
      sum_rows<Packs, true>(weights, column, sums);
    for (int k = 0; k < count; ++k) totals[column + k] += sums[k];
  }

  // Every fourth row adds up apart, to hide the latency.
  template <int Packs, bool SkipsZeros>
  void sum_rows(const Real* weights, int64_t column, Real* sums) const {
    P chains[4][Packs];
    for (auto& chain : chains) std::fill_n(chain, Packs, P(0));
    const auto add = [&](int i, P* chain) {
      if (SkipsZeros && weights[i] == 0) return;
      for (int j = 0; j < Packs; ++j)
        chain[j] =
            fma(P(weights[i]), P::load_unaligned(x_ + i * row_stride_ + column + j * kWidth), chain[j]);
    };
    int i = 0;
    for (; i + 4 <= length_; i += 4)
      add(i, chains[0]), add(i + 1, chains[1]), add(i + 2, chains[2]), add(i + 3, chains[3]);
    for (; i < length_; ++i) add(i, chains[0]);
    for (int j = 0; j < Packs; ++j)
      ((chains[0][j] + chains[1][j]) + (chains[2][j] + chains[3][j])).store_unaligned(sums + j * kWidth);
  }

  const Regression& regression_;
  const int64_t columns_, row_stride_, end_of_x_, padded_columns_;
  const bool reads_rows_;
  std::vector<Real> beta_;
  std::unique_ptr<Real[]> copy_;
  int64_t beta_offset_ = -1, offset_ = -1;
  int length_ = 0;
  bool by_rows_ = false;
  Upcoming ahead_{};
  const Real* x_ = nullptr;
  int64_t column_stride_ = 0;
};

}  // namespace ts::cpu
