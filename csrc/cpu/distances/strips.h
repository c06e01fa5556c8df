// Linear algebra on strips. A strip holds a few packs for each coordinate, with a row of data in each lane.
#pragma once

#include <vector>

#include "cpu/simd.h"

namespace ts::cpu::distances {

constexpr int kStripPacks = 4;

template <class Real>
constexpr int kStripRows = kStripPacks * Pack<Real>::size;

template <class Real>
Real* lanes(Pack<Real>* strip, int64_t coordinate) {
  return reinterpret_cast<Real*>(strip + coordinate * kStripPacks);
}

// Calls the body with a count from 1 to Most as a constant, so that its loops unroll into registers.
template <int Most, class Body>
TS_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, body);
  }
  body(std::integral_constant<int, Most>());
}

// Only the shuffles that lead to the first `Columns` packs are compiled.
template <int Columns, class Real>
void load_columns(const Real* rows, int64_t step, Pack<Real>* strip) {
  constexpr int kWidth = Pack<Real>::size;
  TS_KEEP_LOOP
  for (int pack = 0; pack < kStripPacks; ++pack) {
    Pack<Real> block[kWidth];
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i, rows += step) block[i] = Pack<Real>::load_unaligned(rows);
    ts::transpose<Real>(block);
#pragma GCC unroll 16
    for (int i = 0; i < Columns; ++i) strip[i * kStripPacks + pack] = block[i];
  }
}

// Fills a strip from contiguous rows, which it reads in whole packs.
template <class Real>
void load_rows(const Real* rows, int64_t step, int64_t size, Pack<Real>* strip) {
  for (int64_t column = 0; column < size; column += Pack<Real>::size) {
    with_constant<Pack<Real>::size>(size - column, [&](auto columns) {
      load_columns<columns()>(rows + column, step, strip + column * kStripPacks);
    });
  }
}

// Substitution with L, or from the last coordinate back with L'.
template <class Real, bool Transposed>
class Solver {
  using P = Pack<Real>;
  static constexpr int kBlock =
      sizeof(P) == 64 ? 6 : 2;  // coordinates at once: as many as fill the registers
  static constexpr int64_t kNext = Transposed ? -kStripPacks : kStripPacks;

 public:
  // Lays the entries out in the order of their use: minus those off the diagonal, and 1 over those on it.
  template <class Factor>
  void set_factor(int64_t size, const Factor& factor) {
    const auto entry = [&](int64_t i, int64_t j) {
      return Transposed ? factor(size - 1 - j, size - 1 - i) : factor(i, j);
    };
    size_ = size, steps_.resize(size * (size + 1) / 2);
    Real* step = steps_.data();
    for (int64_t first = 0; first < size; first += kBlock) {
      const int64_t end = std::min(first + kBlock, size);
      for (int64_t j = 0; j < end; ++j) {
        for (int64_t i = std::max(first, j); i < end; ++i)
          *step++ = Real(i == j ? 1 / entry(i, i) : -entry(i, j));
      }
    }
  }

  // Solves in place for the strip less a centre, if there is one. Adds each row's squared norm to `squares`.
  void solve(P* strip, const Real* centre, P* squares) const {
    const Real* step = steps_.data();
    P* const start = Transposed ? strip + (size_ - 1) * kStripPacks : strip;
    for (int64_t first = 0; first < size_; first += kBlock) {
      with_constant<kBlock>(
          size_ - first, [&](auto rows) { step = solve_block<rows()>(step, start, first, centre, squares); });
    }
  }

 private:
  template <int Rows>
  __attribute__((noinline)) static const Real* solve_block(const Real* step, P* start, int64_t first,
                                                           const Real* centre, P* squares) {
    P* const own = start + first * kNext;
    P rests[Rows][kStripPacks];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const P shift(centre ? centre[first + i] : Real(0));
#pragma GCC unroll 4
      for (int p = 0; p < kStripPacks; ++p) rests[i][p] = own[i * kNext + p] - shift;
    }
    TS_KEEP_LOOP
    for (const P* solved = start; solved != own; solved += kNext, step += Rows) {
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
        for (int p = 0; p < kStripPacks; ++p) rests[i][p] = fma(P(step[i]), solved[p], rests[i][p]);
      }
    }
#pragma GCC unroll 8
    for (int j = 0; j < Rows; ++j) {
#pragma GCC unroll 4
      for (int p = 0; p < kStripPacks; ++p) rests[j][p] *= P(step[0]);
#pragma GCC unroll 8
      for (int i = j + 1; i < Rows; ++i) {
#pragma GCC unroll 4
        for (int p = 0; p < kStripPacks; ++p) rests[i][p] = fma(P(step[i - j]), rests[j][p], rests[i][p]);
      }
      step += Rows - j;
    }
#pragma GCC unroll 4
    for (int p = 0; p < kStripPacks; ++p) {
      P sum = Transposed ? P(0) : squares[p];
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
        own[i * kNext + p] = rests[i][p], sum = fma(rests[i][p], rests[i][p], sum);
      if (!Transposed) squares[p] = sum;
    }
    return step;
  }

  int64_t size_ = 0;
  std::vector<Real> steps_;
};

// Sums over the rows of some strips of v and w: K rows of v w' up to the diagonal, each followed by that of
// v.
template <class Real>
class Moments {
  using P = Pack<Real>;
  static constexpr int kWidth = P::size, kBlock = sizeof(P) == 64 ? 4 : 3;

 public:
  Moments(const P* v, const P* w, int64_t size, int strips, double* totals)
      : v_(v), w_(w), size_(size), end_(strips * size * kStripPacks), totals_(totals) {}

  void add_to_totals() const {
    for (int64_t first = 0; first < size_; first += kBlock) {
      with_constant<kBlock>(size_ - first, [&](auto rows) {
        for (int64_t column = 0; column < first; column += kBlock) add_block<rows(), false>(first, column);
        add_block<rows(), true>(first, first);
      });
    }
  }

 private:
  // A block on the diagonal sums v itself just after it.
  template <int Rows, bool OnDiagonal>
  __attribute__((noinline)) void add_block(int64_t first, int64_t column) const {
    constexpr int kCount = OnDiagonal ? Rows * (Rows + 3) / 2 : Rows * kBlock;
    constexpr int kPadded = (kCount + kWidth - 1) / kWidth * kWidth;
    const auto for_each_sum = [](const auto& visit) {
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 5
        for (int j = 0; j < (OnDiagonal ? i + 2 : kBlock); ++j)
          visit((OnDiagonal ? i * (i + 3) / 2 : i * kBlock) + j, i, j, OnDiagonal && j > i);
      }
    };
    P sums[kPadded];
#pragma GCC unroll 16
    for (int n = 0; n < kPadded; ++n) sums[n] = P(0);
    for (int64_t start = 0; start < end_; start += size_ * kStripPacks) {
      TS_KEEP_LOOP
      for (int p = 0; p < kStripPacks; ++p) {
        const P* const v = v_ + start + first * kStripPacks + p;
        const P* const w = w_ + start + column * kStripPacks + p;
        for_each_sum([&](int n, int i, int j, bool is_of_v) {
          sums[n] =
              is_of_v ? sums[n] + v[i * kStripPacks] : fma(v[i * kStripPacks], w[j * kStripPacks], sums[n]);
        });
      }
    }
    Real across[kPadded];
#pragma GCC unroll 8
    for (int n = 0; n < kPadded; n += kWidth) sums_across(sums + n).store_unaligned(across + n);
    double* const corner = totals_ + first * (size_ + 1);
    for_each_sum([&](int n, int i, int j, bool is_of_v) {
      corner[i * (size_ + 1) + (is_of_v ? size_ : column + j)] += across[n];
    });
  }

  const P *const v_, *const w_;
  const int64_t size_, end_;
  double* const totals_;
};

}  // namespace ts::cpu::distances
