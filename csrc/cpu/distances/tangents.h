// The derivatives of the distances and of their gradients along a direction, from dual numbers in double.
// There are no guards: a result that is not finite sends the caller another way.
#pragma once

#include "cpu/distances/grouping.h"
#include "math/whitening.h"

namespace ts::cpu::distances {

// T is a double, or a pack with a row of the group in each lane.
template <class T>
class Differentiator {
  using N = Dual<T>;
  static constexpr int kWidth = sizeof(T) / sizeof(double);

 public:
  explicit Differentiator(const Grouping& grouping)
      : grouping_(grouping),
        size_(grouping.size),
        factor_(size_ * size_),
        w_(size_, N(0)),
        v_(size_, N(0)),
        moments_(size_ * (size_ + 1), N(0)),
        sums_(moments_.size()) {}

  const std::vector<double>& sums() const { return sums_; }

  void run_chunk(const Place& start, int64_t group, int64_t chunk) {
    grouping_.read_triangle(kFactor, start, [&](int64_t i, int64_t j, double x) {
      factor(i, j).value = i == j && !(x > 0) ? kNaN : x;
    });
    grouping_.read_triangle(kFactorDirection, start,
                            [&](int64_t i, int64_t j, double x) { factor(i, j).tangent = x; });
    std::fill(moments_.begin(), moments_.end(), N(0));
    grouping_.for_each_stretch(start, group, chunk, kWidth,
                               [&](const Place& place, int length) { run_rows(place, length); });
    for (size_t n = 0; n < sums_.size(); ++n) {
      sums_[n] = 0;
      for (int row = 0; row < kWidth; ++row) sums_[n] += lane(moments_[n].tangent, row);
    }
    if (chunk > 0) return;
    const Dual<double> gradient = grouping_.input(kInLogScale, start, 0);
    double of_log_scale = 0;
    for (int64_t i = 0; i < size_; ++i) {
      sums_[i * (size_ + 1) + i] += (gradient / factor(i, i)).tangent;
      of_log_scale += factor(i, i).tangent / factor(i, i).value;
    }
    *grouping_.output<double>(kOfLogScale, start, 0) = of_log_scale;
  }

 private:
  static double& lane(T& number, int row) { return reinterpret_cast<double*>(&number)[row]; }
  Dual<double>& factor(int64_t i, int64_t j) { return factor_[i * size_ + j]; }

  // Adds a multiple of an input's vectors to the values or the tangents of w.
  void add(int k, double sign, T N::* part, const Place& place, int length) {
    const Operand& input = grouping_.job.inputs[k];
    N* const w = w_.data();
    if (!input.data) return;
    if (grouping_.step(input) == 0)
      return grouping_.read_vectors(k, place, 0, 1,
                                    [&](int, int64_t j, double x) { w[j].*part += T(sign * x); });
    grouping_.read_vectors(k, place, 0, length,
                           [&](int row, int64_t j, double x) { lane(w[j].*part, row) += sign * x; });
  }

  TS_FLATTEN void run_rows(const Place& place, int length) {
    std::fill(w_.begin(), w_.end(), N(0));
    add(kY, 1, &N::value, place, length), add(kYDirection, 1, &N::tangent, place, length);
    add(kMu, -1, &N::value, place, length), add(kMuDirection, -1, &N::tangent, place, length);
    N gradient(0);
    for (int row = 0; row < length; ++row)
      lane(gradient.value, row) = grouping_.input(kInSquared, place, row);

    const auto entries = [factor = factor_.data(), size = size_](int64_t i, int64_t j) {
      return N(T(factor[i * size + j].value), T(factor[i * size + j].tangent));
    };
    N squared = whiten(size_, entries, w_.data());
    whiten_reverse(size_, entries, w_.data(), gradient, v_.data(), moments_.data(), size_ + 1);
    for (int64_t i = 0; i < size_; ++i) moments_[i * (size_ + 1) + size_] -= v_[i];
    for (int row = 0; row < length; ++row) {
      *grouping_.output<double>(kOfSquared, place, row) = lane(squared.tangent, row);
      if (!grouping_.job.outputs[kInDifference].data) continue;
      double* const in_difference = grouping_.output<double>(kInDifference, place, row);
      for (int64_t i = 0; i < size_; ++i) in_difference[i] = lane(v_[i].tangent, row);
    }
  }

  const Grouping& grouping_;
  const int64_t size_;
  std::vector<Dual<double>> factor_;
  std::vector<N> w_, v_, moments_;
  std::vector<double> sums_;
};

}  // namespace ts::cpu::distances
