// The distances and their reverse pass. The rows of a group are whitened a strip at a time. Those in tiny
// groups, and those whose result is huge or NaN, are done one by one in double.
#pragma once

#include "cpu/distances/grouping.h"
#include "cpu/distances/strips.h"
#include "math/whitening.h"

namespace ts::cpu::distances {

template <class Real>
class Whitener {
  using P = Pack<Real>;
  static constexpr int kWidth = P::size, kRows = kStripRows<Real>;
  static constexpr int kStrips = 4;  // the reverse pass sums across the lanes once for so many
  static constexpr Real kHuge = Real(kHugeSquare<Real>);

 public:
  explicit Whitener(const Grouping& grouping)
      : job_(grouping.job),
        grouping_(grouping),
        size_(grouping.size),
        is_reverse_(job_.input_count > kInSquared),
        uses_strips_(grouping.run >= kWidth),
        // Sum over the rows first and solve once, unless each row needs its own solve anyway.
        solves_each_(job_.outputs[kInDifference].data || grouping.rows < size_),
        factor_(size_ * size_),
        vector_(size_),
        centre_(size_),
        sums_(is_reverse_ ? size_ * (size_ + 1) : 0) {
    if (!uses_strips_) return;
    shared_centre_.resize(size_), moments_.resize(sums_.size());
    whitened_.resize((is_reverse_ ? kStrips : 1) * size_ * kStripPacks, P(0));
    weighted_.resize(whitened_.size(), P(0));
    for (const int k : {kY, kMu}) {
      ends_[k] = size_;
      for (int dim = 0; dim < job_.rank; ++dim)
        ends_[k] += (job_.sizes[dim] - 1) * job_.inputs[k].strides[dim];
    }
  }

  const std::vector<double>& sums() const { return sums_; }

  void run_chunk(const Place& start, int64_t group, int64_t chunk) {
    load_factor(start);
    std::fill(sums_.begin(), sums_.end(), 0.0), std::fill(moments_.begin(), moments_.end(), 0.0);
    grouping_.for_each_stretch(start, group, chunk, kRows, [&](const Place& place, int length) {
      if (uses_strips_) return is_reverse_ ? reverse_strip(place, length) : forward_strip(place, length);
      for (int row = 0; row < length; ++row) run_row(place, row);
    });
    if (is_reverse_ && uses_strips_) add_moments(), finish_moments();
    if (chunk > 0) return;
    if (!is_reverse_) {
      *grouping_.output<Real>(kLogScale, start, 0) = Real(log_determinant());
    } else if (const double gradient = grouping_.input(kInLogScale, start, 0)) {
      for (int64_t i = 0; i < size_; ++i) sums_[i * (size_ + 1) + i] += gradient / factor(i, i);
    }
  }

 private:
  double factor(int64_t i, int64_t j) const { return factor_[i * size_ + j]; }
  auto entries() const {
    return [this](int64_t i, int64_t j) { return factor(i, j); };
  }

  template <class Stored>
  void load_vector(int k, const Place& place, int row, Stored* values) const {
    grouping_.read_vectors(k, place, row, row + 1, [&](int, int64_t j, double x) { values[j] = Stored(x); });
  }

  // An invalid factor becomes NaN throughout.
  void load_factor(const Place& place) {
    bool is_valid = true;
    grouping_.read_triangle(kFactor, place,
                            [&, factor = factor_.data(), size = size_](int64_t i, int64_t j, double x) {
                              factor[i * size + j] = x, is_valid &= std::abs(x) < kInfinity;
                            });
    for (int64_t i = 0; i < size_; ++i) is_valid &= factor(i, i) > 0;
    if (!(is_valid_ = is_valid)) std::fill(factor_.begin(), factor_.end(), kNaN);
    if (uses_strips_) forward_.set_factor(size_, entries());
    if (uses_strips_ && is_reverse_ && solves_each_) backward_.set_factor(size_, entries());
  }

  // One logarithm for as many entries as have a product in range.
  double log_determinant() const {
    double sum = 0, product = 1;
    for (int64_t i = 0; i < size_; ++i) {
      const double next = product * factor(i, i);
      if (is_moderate(next)) {
        product = next;
      } else {
        sum += std::log(product), product = factor(i, i);
      }
    }
    return sum + std::log(product);
  }

  // One row

  double solve(double* w) const { return whiten(size_, entries(), w); }

  // Leaves w / unit in vector_. An infinite outcome is infinitely far, and an infinite centre is invalid.
  double whiten_row(const Place& place, int row, double& unit) {
    double *const w = vector_.data(), *const mu = centre_.data();
    load_vector(kMu, place, row, mu);
    grouping_.read_vectors(kY, place, row, row + 1, [&](int, int64_t j, double y) { w[j] = y - mu[j]; });
    unit = 1;
    if (const double squared = solve(w); squared < kHuge) return squared;

    // The halves cannot overflow. They are scaled to at most 1 before the solve, and again after it.
    load_vector(kY, place, row, w);
    double before = 1, fault = is_valid_ ? 0 : kNaN;
    for (int64_t i = 0; i < size_; ++i) {
      w[i] = w[i] / 2 - mu[i] / 2;
      fault += (mu[i] - mu[i]) + (std::isfinite(w[i]) ? 0 : std::abs(w[i]));
      before = std::max(before, std::abs(w[i]));
    }
    if (fault != 0) return std::fill_n(w, size_, kNaN), fault;
    for (int64_t i = 0; i < size_; ++i) w[i] /= before;
    solve(w);
    double after = 0.5 / before, squared = 0;
    for (int64_t i = 0; i < size_; ++i) after = std::max(after, std::abs(w[i]));
    for (int64_t i = 0; i < size_; ++i) w[i] /= after, squared += w[i] * w[i];
    unit = 2 * before * after;
    return is_nan(squared) ? kInfinity : squared;
  }

  void run_row(const Place& place, int row) {
    double unit;
    if (!is_reverse_) {
      *grouping_.output<Real>(kSquared, place, row) = Real(whiten_row(place, row, unit));
      *grouping_.output<double>(kUnit, place, row) = unit;
      return;
    }
    Real* const in_difference =
        job_.outputs[kInDifference].data ? grouping_.output<Real>(kInDifference, place, row) : nullptr;
    const double gradient = grouping_.input(kInSquared, place, row);
    if (gradient == 0) return void(in_difference && std::fill_n(in_difference, size_, Real(0)));
    whiten_row(place, row, unit);
    double* const v = centre_.data();
    whiten_reverse(size_, entries(), vector_.data(), gradient, v, sums_.data(), size_ + 1);
    for (int64_t i = 0; i < size_; ++i) {
      const double own = unit == 1 ? v[i] : v[i] / unit;
      sums_[i * (size_ + 1) + size_] -= own;
      if (in_difference) in_difference[i] = Real(own);
    }
  }

  // A strip

  void load_strip(int k, const Place& place, int length, P* strip) const {
    const Operand& operand = job_.inputs[k];
    if (length == kRows && holds<Real>(operand) && job_.matrices->extents[k].column_stride == 1 &&
        grouping_.offset(k, place, kRows - 1) + whole_packs<Real>(int(size_)) <= ends_[k]) {
      const Real* const rows = static_cast<const Real*>(operand.data) + place.inputs[k];
      return load_rows(rows, grouping_.step(operand), size_, strip);
    }
    if (length < kRows) std::fill_n(strip, size_ * kStripPacks, P(0));
    grouping_.read_vectors(k, place, 0, length,
                           [&](int row, int64_t j, double x) { lanes(strip, j)[row] = Real(x); });
  }

  // Returns a bit for each lane whose result is of no use. `spare` is room for another strip.
  uint64_t whiten_strip(const Place& place, int length, P* strip, P* spare, P* squares) {
    load_strip(kY, place, length, strip);
    const bool shares_centre = grouping_.step(job_.inputs[kMu]) == 0;
    if (!shares_centre) {
      load_strip(kMu, place, length, spare);
      for (int64_t i = 0; i < size_ * kStripPacks; ++i) strip[i] -= spare[i];
    } else if (std::exchange(centre_offset_, place.inputs[kMu]) != place.inputs[kMu]) {
      load_vector(kMu, place, 0, shared_centre_.data());
    }
    std::fill_n(squares, kStripPacks, P(0));
    forward_.solve(strip, shares_centre ? shared_centre_.data() : nullptr, squares);
    uint64_t others = 0;
    for (int p = 0; p < kStripPacks; ++p) others |= (!(squares[p] < P(kHuge))).mask() << (p * kWidth);
    return others;
  }

  void run_rows(const Place& place, int length, uint64_t rows) {
    for (; rows && __builtin_ctzll(rows) < length; rows &= rows - 1) run_row(place, __builtin_ctzll(rows));
  }

  void forward_strip(const Place& place, int length) {
    P squares[kStripPacks];
    const uint64_t others = whiten_strip(place, length, whitened_.data(), weighted_.data(), squares);
    const int64_t step = grouping_.step(job_.outputs[kSquared]);
    Real* const squared = grouping_.output<Real>(kSquared, place, 0);
    double* const unit = grouping_.output<double>(kUnit, place, 0);
    if (step == 1 && length == kRows) {
      std::copy_n(lanes(squares, 0), kRows, squared), std::fill_n(unit, kRows, 1.0);
    } else {
      for (int row = 0; row < length; ++row)
        squared[row * step] = lanes(squares, 0)[row], unit[row * step] = 1;
    }
    run_rows(place, length, others);
  }

  void load_gradients(const Place& place, int length, Real* gradients) const {
    const Operand& input = job_.inputs[kInSquared];
    const int64_t first = place.inputs[kInSquared], step = grouping_.step(input);
    if (step == 1 && length == kRows && holds<Real>(input))
      return void(std::copy_n(static_cast<const Real*>(input.data) + first, kRows, gradients));
    std::fill_n(gradients, kRows, Real(0));
    grouping_.read_input(kInSquared, [&](const auto& at) {
      for (int row = 0; row < length; ++row) gradients[row] = Real(at(first + row * step));
    });
  }

  void reverse_strip(const Place& place, int length) {
    const int64_t held = strips_ * size_ * kStripPacks;
    P *const w = &whitened_[held], *const v = &weighted_[held];
    P gradients[kStripPacks];
    const uint64_t others = whiten_strip(place, length, w, v, gradients);
    load_gradients(place, length, lanes(gradients, 0));
    for (uint64_t rows = others; rows; rows &= rows - 1) {
      const int row = __builtin_ctzll(rows);
      for (int64_t i = 0; i < size_; ++i) lanes(w, i)[row] = 0;
      lanes(gradients, 0)[row] = 0;
    }
    for (int p = 0; p < kStripPacks; ++p) {
      const P weight = gradients[p] + gradients[p];
      for (int64_t i = 0, size = size_; i < size; ++i)
        v[i * kStripPacks + p] = w[i * kStripPacks + p] * weight;
    }
    if (solves_each_ && is_valid_) backward_.solve(v, nullptr, nullptr);
    for (int row = 0; job_.outputs[kInDifference].data && row < length; ++row) {
      Real* const in_difference = grouping_.output<Real>(kInDifference, place, row);
      for (int64_t i = 0; i < size_; ++i) in_difference[i] = lanes(v, i)[row];
    }
    run_rows(place, length, others);
    if (++strips_ == kStrips) add_moments();
  }

  void add_moments() {
    if (strips_)
      Moments<Real>(weighted_.data(), whitened_.data(), size_, strips_, moments_.data()).add_to_totals();
    strips_ = 0;
  }

  void finish_moments() {
    if (!is_valid_) return;  // every row went by itself
    const auto row = [&](int64_t i) { return &moments_[i * (size_ + 1)]; };
    for (int64_t i = size_ - 1; i >= 0; --i) {
      if (!solves_each_) {  // only the entries up to the diagonal are wanted, and they need no others
        for (int64_t k = i + 1; k < size_; ++k) {
          for (int64_t j = 0; j <= i; ++j) row(i)[j] -= factor(k, i) * row(k)[j];
          row(i)[size_] -= factor(k, i) * row(k)[size_];
        }
        for (int64_t j = 0; j <= i; ++j) row(i)[j] /= factor(i, i);
        row(i)[size_] /= factor(i, i);
      }
      for (int64_t j = 0; j <= i; ++j) sums_[i * (size_ + 1) + j] -= row(i)[j];
      sums_[i * (size_ + 1) + size_] -= row(i)[size_];
    }
  }

  const Job& job_;
  const Grouping& grouping_;
  const int64_t size_;
  const bool is_reverse_, uses_strips_, solves_each_;
  bool is_valid_ = false;
  int strips_ = 0;
  int64_t ends_[2] = {};  // of y and mu: whole packs are read along a row, and must not pass them
  int64_t centre_offset_ = -1;
  std::vector<double> factor_, vector_, centre_, sums_, moments_;
  std::vector<Real> shared_centre_;
  std::vector<P> whitened_, weighted_;
  Solver<Real, false> forward_;
  Solver<Real, true> backward_;
};

}  // namespace ts::cpu::distances
