// Rows that each have a small factor of their own, with one in each SIMD lane. A lane does the same
// arithmetic as a row alone. N is a pack of doubles, or for the tangent its Dual.
#pragma once

#include "cpu/abreast.h"
#include "cpu/distances/grouping.h"
#include "math/whitening.h"

namespace ts::cpu::distances {

template <class Real, class N>
class OwnFactors {
  using P = Pack<double>;

 public:
  static constexpr int kWidth = P::size;

  static bool suit(const Grouping& grouping, int64_t groups) {
    constexpr int kLargest = 32;
    return grouping.rows == 1 && go_abreast<double>(grouping.size, kLargest, groups);
  }

  explicit OwnFactors(const Grouping& grouping)
      : grouping_(grouping),
        size_(grouping.size),
        factor_(size_ * size_),
        in_factor_(size_ * size_),
        w_(size_),
        v_(size_) {}

  // Returns a bit for each lane that is to be done again alone.
  TS_FLATTEN uint64_t run(int64_t first) {
    for (int lane = 0; lane < kWidth; ++lane) places_[lane] = grouping_.place(first + lane, 0);
    const int64_t size = size_;
    load(kY, kYDirection, w_.data()), load(kMu, kMuDirection, v_.data()),
        load(kFactor, kFactorDirection, factor_.data());
    for (int64_t i = 0; i < size; ++i) w_[i] -= v_[i];
    const auto factor = [entries = factor_.data(), size](int64_t i, int64_t j) {
      return entries[i * size + j];
    };
    const N squared = whiten(size, factor, w_.data());

    auto is_plain = value_of(squared) < P(kHugeSquare<Real>);
    P determinant(1);
    for (int64_t i = 0; i < size; ++i)
      is_plain = is_plain && is_moderate(determinant *= value_of(factor(i, i)));
    if (grouping_.job.input_count > kInSquared) {
      reverse(factor);
      if (kIsDual<N>) store(kOfSquared, &squared, 1);
    } else {
      store(kSquared, &squared, 1);
      for (int lane = 0; lane < kWidth; ++lane) {
        *grouping_.output<double>(kUnit, places_[lane], 0) = 1;
        *grouping_.output<Real>(kLogScale, places_[lane], 0) = Real(std::log(lanes(determinant)[lane]));
      }
    }
    return (!is_plain).mask();
  }

 private:
  static const double* lanes(const P& pack) { return reinterpret_cast<const double*>(&pack); }

  template <class Factor>
  void reverse(const Factor& factor) {
    N in_squared, in_log_scale, of_log_scale = 0.0;
    load(kInSquared, -1, &in_squared), load(kInLogScale, -1, &in_log_scale);
    std::fill(in_factor_.begin(), in_factor_.end(), N(0.0));
    whiten_reverse(size_, factor, w_.data(), in_squared, v_.data(), in_factor_.data(), size_);
    for (int64_t i = 0; i < size_; ++i) {
      in_factor_[i * size_ + i] += in_log_scale / factor(i, i), w_[i] = -v_[i];
      if constexpr (kIsDual<N>) of_log_scale.tangent += factor(i, i).tangent / factor(i, i).value;
    }
    store(kInDifference, v_.data(), size_), store(kInCentre, w_.data(), size_),
        store(kInFactor, in_factor_.data(), size_ * size_);
    if (kIsDual<N>) store(kOfLogScale, &of_log_scale, 1);
  }

  // An input, with its direction if it has one. Of a matrix, the lower triangle.
  void load(int k, int direction, N* numbers) const {
    constexpr int kParts = kIsDual<N> ? 2 : 1;
    const Extent shape = grouping_.job.matrices->extents[k];
    for (int part = 0; part < kParts; ++part) {
      const int source = part == 0 ? k : direction;
      if (source < 0) return void(reinterpret_cast<P*>(numbers)[part] = P(0));
      const Extent extent = grouping_.job.matrices->extents[source];
      int64_t starts[kWidth];
      for (int lane = 0; lane < kWidth; ++lane) starts[lane] = places_[lane].inputs[source];
      grouping_.read_input(source, [&](const auto& at) {
        for (int64_t i = 0; i < shape.rows; ++i) {
          for (int64_t j = 0; j < (k == kFactor ? i + 1 : shape.columns); ++j) {
            double* const to = reinterpret_cast<double*>(numbers + i * shape.columns + j) + part * kWidth;
#pragma GCC unroll 8
            for (int lane = 0; lane < kWidth; ++lane) to[lane] = at(starts[lane] + extent.offset(i, j));
          }
        }
      });
    }
  }

  // The values, or of duals the tangents. The groups' outputs follow each other.
  void store(int k, const N* numbers, int64_t count) const {
    if (!grouping_.job.outputs[k].data) return;
    Real* const output = grouping_.output<Real>(k, places_[0], 0);
    for (int64_t n = 0; n < count; ++n) {
      const double* const from = reinterpret_cast<const double*>(numbers + n + 1) - kWidth;
#pragma GCC unroll 8
      for (int lane = 0; lane < kWidth; ++lane) output[lane * count + n] = Real(from[lane]);
    }
  }

  const Grouping& grouping_;
  const int64_t size_;
  Place places_[kWidth];
  std::vector<N> factor_, in_factor_, w_, v_;
};

}  // namespace ts::cpu::distances
