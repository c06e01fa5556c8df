// The two products of a regression, x beta and x' w. A thread takes whole rows of x.
#pragma once

#include "cuda/pass.h"

namespace ts::cuda {

// The input that x beta is added to, and the output that is the partial in it.
constexpr int kPredictor = 1;
template <class Op>
constexpr int kPulled = 1 + kPredictor - Op::kCounts;

// A row of up to this many packs stays in registers between the products, so x is read once.
constexpr int kHeldPacks = 8;
// A thread adds up x' w in the working precision, and so takes at most this many rows.
constexpr int kMostPulledRows = 512;

// Each Source's lanes run along the columns.
struct Design {
  const Source &x, &beta;
  int64_t columns;

  // The same sum as DesignRow::multiply, an element at a time.
  template <class Real>
  TS_INLINE Real multiply(int64_t x_offset, int64_t beta_offset) const {
    Real dot = 0;
    TS_KEEP_LOOP
    for (int64_t k = 0; k < columns; ++k)
      dot = fma(x.load<Real>(x_offset + k * x.step), beta.load<Real>(beta_offset + k * beta.step), dot);
    return dot + (dot - dot);
  }

  // Where a thread puts its share of the gradient in a column.
  TS_INLINE int64_t slot(const Walk& walk, const Sink& sink, const Share& share, int64_t column) const {
    return walk.slot(sink, share, (sink.kind == Sink::kGroup ? share.group * columns : 0) + column);
  }
};

template <class Real>
class DesignRow {
  static constexpr int kWidth = kPackWidth<Real>;
  using Pack = Array<Real, kWidth>;

 public:
  // x beta, or NaN where that is not finite. A stretch of x is loaded whole before any of it is waited for.
  TS_INLINE Real multiply(const Design& design, int64_t x_offset, int64_t beta_offset) {
    Real dot = 0;
    TS_KEEP_LOOP
    for (int64_t first = 0; first < design.columns; first += kHeldPacks * kWidth) {
      const int count =
          int(design.columns - first < kHeldPacks * kWidth ? design.columns - first : kHeldPacks * kWidth);
      const auto load = [&](const Source& source, int64_t offset, int column) {
        return source.load_pack<Real, kWidth>(offset + (first + column) * source.step,
                                              count - column < kWidth ? count - column : kWidth);
      };
      TS_UNROLL
      for (int j = 0; j < kHeldPacks; ++j) {
        if (j * kWidth < count) held_[j] = load(design.x, x_offset, j * kWidth);
      }
      TS_UNROLL
      for (int j = 0; j < kHeldPacks; ++j) {
        if (j * kWidth >= count) break;
        const Pack beta = load(design.beta, beta_offset, j * kWidth);
        TS_UNROLL
        for (int lane = 0; lane < kWidth; ++lane) {
          if (j * kWidth + lane < count) dot = fma(held_[j][lane], beta[lane], dot);
        }
      }
    }
    return dot + (dot - dot);
  }

  // Adds the last row times a weight. A row whose weight is zero adds nothing, even if it holds NaN.
  TS_INLINE void pull_back(Real weight) {
    if (weight == 0) return;
    TS_UNROLL
    for (int j = 0; j < kHeldPacks; ++j) {
      TS_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) sums_[j][lane] = fma(weight, held_[j][lane], sums_[j][lane]);
    }
  }

  TS_INLINE void store_sums(const Design& design, const Walk& walk, const Sink& sink,
                            const Share& share) const {
    if (!sink.is_summed()) return;
    TS_UNROLL
    for (int k = 0; k < kHeldPacks * kWidth; ++k) {
      if (k < design.columns) sink.store(design.slot(walk, sink, share, k), sums_[k / kWidth][k % kWidth]);
    }
  }

 private:
  Array<Pack, kHeldPacks> held_{}, sums_{};
};

// x' w on its own, for rows too long to hold and for weights that come later. Here w is the product of two
// inputs. A thread takes one pack of columns for a slice of the rows, so that a warp reads along x.
template <class Real>
class PullBack {
  static constexpr int kWidth = kPackWidth<Real>, kX = 2;

 public:
  static void run(const Job& job, const AnyPass& pass) {
    const PullBack body(pass);
    launch(job, pass.walk.threads() * body.packs_, body);
  }

  TS_INLINE void operator()(int64_t thread) const {
    const Design design{pass_.sources[kX], pass_.sources[kX + 1], pass_.columns_of_x};
    const int64_t outer = packs_.divide(thread), column = (thread - outer * packs_) * kWidth;
    const int lanes = int(design.columns - column < kWidth ? design.columns - column : kWidth);
    const Share share = pass_.walk.share(outer);
    Array<double, kWidth> totals{};
    for (int64_t index = share.first; index < share.end; index += pass_.walk.slices) {
      const auto at = pass_.locate(index);
      const auto x = design.x.load_pack<Real, kWidth>(at.sources[kX] + column * design.x.step, lanes);
      const auto factor = [&](int i) {
        return pass_.sources[i].template load_pack<Real, 1>(at.sources[i], 1)[0];
      };
      const Real weight = weigh(factor(0), factor(1));
      TS_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) totals[lane] += weigh(weight, x[lane]);
    }
    const Sink& sink = pass_.sinks[1];
    TS_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      if (lane < lanes) sink.store(design.slot(pass_.walk, sink, share, column + lane), totals[lane]);
    }
  }

 private:
  explicit PullBack(const AnyPass& pass) : pass_(pass), packs_(divide_up(pass.columns_of_x, kWidth)) {}

  Pass<kX + 2, 2> pass_;
  Divisor packs_;
};

}  // namespace ts::cuda
