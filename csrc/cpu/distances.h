// Squared Mahalanobis distances |w|^2, with w = L^-1 (y - mu), and their reverse pass.
//
// The job's inputs are y, mu and L, and for the reverse pass the gradients in the squared distances and in
// the log determinants. A group is the rows that share one L. They are whitened a strip at a time, with a
// row in each lane. Rows in tiny groups, and those whose result is huge or NaN, are done one by one in
// double.
#pragma once

#include <vector>

#include "core/op.h"
#include "cpu/threads.h"
#include "cpu/transfer.h"
#include "math/whitening.h"

namespace ts::cpu::distances {

enum Input { kY, kMu, kFactor, kInSquared, kInLogScale };
enum Output { kUnit, kSquared, kLogScale };             // the distance is in that unit
enum Gradient { kInDifference, kInCentre, kInFactor };  // the second is summed over each group

// The rows of a group are runs along the longest dimension that shares L, cut into chunks by the shape alone.
class Grouping {
 public:
  struct Place {
    int64_t inputs[5] = {}, outputs[3] = {};
  };

  explicit Grouping(const Job& job) : job_(job) {
    for (int dim = 0; dim < job.rank; ++dim) {
      // An expanded L is no shared one: each copy has a log determinant and a gradient.
      const bool is_own = job.outputs[2].strides[dim] != 0;
      (is_own ? groups : rows) *= job.sizes[dim];
      own_dims_ |= uint32_t(is_own) << dim;
      if (!is_own && job.sizes[dim] > run) run = job.sizes[dim], along_ = dim;
    }
    const int64_t size = job.matrices->size;
    chunks = std::clamp<int64_t>(rows / std::max<int64_t>(2048, 16 * size), 1, 64);
  }

  int64_t groups = 1, rows = 1, run = 1, chunks;  // the last three are those of one group

  int64_t first_row(int64_t chunk) const { return rows / chunks * chunk + std::min(chunk, rows % chunks); }
  int64_t step(const Operand& operand) const { return along_ < 0 ? 0 : operand.strides[along_]; }

  Place place(int64_t group, int64_t row) const {
    Place place;
    int64_t outer = row < run ? 0 : row / run;
    const int64_t inner = row - outer * run;
    for (int dim = job_.rank - 1; dim >= 0; --dim) {
      int64_t at = inner;
      if (dim != along_) {
        int64_t& index = (own_dims_ >> dim) & 1 ? group : outer;
        const int64_t rest = index < job_.sizes[dim] ? 0 : index / job_.sizes[dim];
        at = index - rest * job_.sizes[dim], index = rest;
      }
      for (int k = 0; k < job_.input_count; ++k) place.inputs[k] += at * job_.inputs[k].strides[dim];
      for (int k = 0; k < 3; ++k) place.outputs[k] += at * job_.outputs[k].strides[dim];
    }
    return place;
  }

 private:
  const Job& job_;
  uint32_t own_dims_ = 0;
  int along_ = -1;
};

template <class Real>
class Whitener {
  using P = Pack<Real>;
  static constexpr int kWidth = P::size, kPacks = 4, kStripRows = kPacks * kWidth, kStrips = 4;
  static constexpr int kBlock =
      sizeof(P) == 64 ? 4 : 2;  // coordinates at once: as many as fill the registers
  static constexpr Real kHuge = Real(kIsSingle<Real> ? 0x1p100 : 0x1p900);
  using Place = Grouping::Place;

 public:
  Whitener(const Job& job, const Grouping& grouping)
      : job_(job),
        grouping_(grouping),
        size_(job.matrices->size),
        padded_((size_ + 3) / 4 * 4),
        is_reverse_(job.input_count > 3),
        uses_strips_(grouping.run >= kWidth),
        // Sum over the rows first and solve once, unless each row needs its own solve anyway.
        solves_each_(job.outputs[kInDifference].data || grouping.rows < size_),
        factor_(size_ * size_),
        vector_(size_),
        centre_(size_) {
    if (is_reverse_) sums_.resize(size_ * (size_ + 1));
    if (!uses_strips_) return;
    steps_.resize(padded_ * padded_), reciprocals_.resize(padded_);
    whitened_.resize((is_reverse_ ? kStrips : 1) * padded_ * kPacks, P(0));
    weighted_.resize(whitened_.size(), P(0));
    if (is_reverse_) moments_.resize(padded_ * (padded_ + 1));
  }

  // After a chunk of the reverse pass: K rows of the gradient in L, each followed by an entry of that in mu.
  const std::vector<double>& sums() const { return sums_; }

  void run_chunk(int64_t group, int64_t chunk) {
    const Place start = grouping_.place(group, 0);
    load_factor(start);
    std::fill(sums_.begin(), sums_.end(), 0.0), std::fill(moments_.begin(), moments_.end(), 0.0);
    for (int64_t row = grouping_.first_row(chunk), end = grouping_.first_row(chunk + 1); row < end;) {
      const Place place = row ? grouping_.place(group, row) : start;
      if (!uses_strips_) {
        run_row(place, 0), ++row;
        continue;
      }
      const int length = int(std::min<int64_t>({kStripRows, end - row, grouping_.run - row % grouping_.run}));
      is_reverse_ ? reverse_strip(place, length) : forward_strip(place, length);
      row += length;
    }
    if (is_reverse_ && uses_strips_) add_moments(), finish_moments();
    if (chunk > 0) return;
    if (!is_reverse_) {
      double log_scale = 0;
      for (int64_t i = 0; i < size_; ++i) log_scale += std::log(factor(i, i));
      job_.outputs[kLogScale].store(start.outputs[kLogScale], is_valid_ ? log_scale : kNaN);
    } else if (const double gradient = input(kInLogScale, start, 0)) {
      for (int64_t i = 0; i < size_; ++i) sums_[i * (size_ + 1) + i] += gradient / factor(i, i);
    }
  }

 private:
  double factor(int64_t i, int64_t j) const { return factor_[i * size_ + j]; }
  auto entries() const {
    return [this](int64_t i, int64_t j) { return factor(i, j); };
  }
  int64_t offset(int k, const Place& place, int row) const {
    return place.inputs[k] + row * grouping_.step(job_.inputs[k]);
  }
  double input(int k, const Place& place, int row) const {
    return job_.inputs[k].template load<double>(offset(k, place, row), false);
  }
  template <class Stored>
  Stored* output(int k, const Place& place, int row) const {
    return static_cast<Stored*>(job_.outputs[k].data) + place.outputs[k] +
           row * grouping_.step(job_.outputs[k]);
  }

  void load_vector(int k, int64_t first, int64_t count, double* values) const {
    const int64_t step = job_.matrices->extents[k].column_stride;
    visit(job_.inputs[k].dtype, [&](auto type) {
      for (int64_t j = 0; j < count; ++j)
        values[j] = double(read<decltype(type)>(job_.inputs[k].data, first + j * step));
    });
  }

  // An invalid factor becomes NaN throughout.
  void load_factor(const Place& place) {
    is_valid_ = true;
    for (int64_t i = 0; i < size_; ++i) {
      load_vector(kFactor, place.inputs[kFactor] + job_.matrices->extents[kFactor].offset(i, 0), i + 1,
                  &factor_[i * size_]);
      for (int64_t j = 0; j < i; ++j) is_valid_ &= std::isfinite(factor(i, j));
      is_valid_ &= is_positive(factor(i, i));
    }
    if (!is_valid_) std::fill(factor_.begin(), factor_.end(), kNaN);
    for (int64_t i = 0; uses_strips_ && i < size_; ++i) {
      for (int64_t j = 0; j < i; ++j) steps_[i * padded_ + j] = Real(-factor(i, j));
      reciprocals_[i] = Real(1 / factor(i, i));
    }
  }

  // One row

  double solve(double* w) const { return whiten(size_, entries(), w); }

  // Leaves w / unit in vector_. An infinite outcome is infinitely far, and an infinite centre is invalid.
  double whiten_row(const Place& place, int row, double& unit) {
    double *const w = vector_.data(), *const mu = centre_.data();
    load_vector(kY, offset(kY, place, row), size_, w), load_vector(kMu, offset(kMu, place, row), size_, mu);
    for (int64_t i = 0; i < size_; ++i) w[i] -= mu[i];
    unit = 1;
    if (const double squared = solve(w); squared < kHuge) return squared;

    // The halves cannot overflow. They are scaled to at most 1 before the solve, and again after it.
    load_vector(kY, offset(kY, place, row), size_, w);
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
      *output<Real>(kSquared, place, row) = Real(whiten_row(place, row, unit));
      *output<double>(kUnit, place, row) = unit;
      return;
    }
    Real* const in_difference =
        job_.outputs[kInDifference].data ? output<Real>(kInDifference, place, row) : nullptr;
    const double gradient = input(kInSquared, place, row);
    if (gradient == 0) return void(in_difference && std::fill_n(in_difference, size_, Real(0)));
    whiten_row(place, row, unit);
    double* const v = centre_.data();
    whiten_reverse(size_, entries(), vector_.data(), gradient, v, sums_.data(), size_ + 1);
    for (int64_t i = 0; i < size_; ++i) {
      sums_[i * (size_ + 1) + size_] -= v[i] / unit;
      if (in_difference) in_difference[i] = Real(v[i] / unit);
    }
  }

  // A strip: kPacks packs for each coordinate

  // Lanes past the length repeat the last row.
  void load_strip(int k, const Place& place, int length, P* strip) const {
    const Operand& operand = job_.inputs[k];
    const int64_t step = grouping_.step(operand), across = job_.matrices->extents[k].column_stride;
    int64_t end = size_;  // of the operand: whole packs are read along a row, and must not pass it
    for (int dim = 0; dim < job_.rank; ++dim) end += (job_.sizes[dim] - 1) * operand.strides[dim];
    if (holds<Real>(operand) && across == 1 &&
        offset(k, place, length - 1) + whole_packs<Real>(int(size_)) <= end) {
      const Real* const data = static_cast<const Real*>(operand.data) + place.inputs[k];
      for (int pack = 0; pack < kPacks; ++pack) {
        for (int64_t column = 0; column < size_; column += kWidth) {
          P block[kWidth];
#pragma GCC unroll 16
          for (int i = 0; i < kWidth; ++i)
            block[i] = P::load_unaligned(data + std::min(pack * kWidth + i, length - 1) * step + column);
          ts::transpose<Real>(block);
#pragma GCC unroll 16
          for (int i = 0; i < kWidth; ++i) {
            if (column + i < size_) strip[(column + i) * kPacks + pack] = block[i];
          }
        }
      }
      return;
    }
    visit(operand.dtype, [&](auto type) {
      for (int row = 0; row < kStripRows; ++row) {
        const int64_t first = offset(k, place, std::min(row, length - 1));
        for (int64_t i = 0; i < size_; ++i)
          lanes(strip, i)[row] = Real(read<decltype(type)>(operand.data, first + i * across));
      }
    });
  }

  static Real* lanes(P* strip, int64_t coordinate) {
    return reinterpret_cast<Real*>(strip + coordinate * kPacks);
  }

  // Substitution with L, or from the last coordinate back with L'.
  template <bool Transposed>
  void solve_strip(P* strip) const {
    const auto at = [&](int64_t i) { return Transposed ? padded_ - 1 - i : i; };
    const auto step = [&](int64_t i, int64_t j) {
      return P(Transposed ? steps_[at(j) * padded_ + at(i)] : steps_[i * padded_ + j]);
    };
    for (int64_t first = 0; first < padded_; first += kBlock) {
      P rests[kBlock][kPacks];
      for (int i = 0; i < kBlock; ++i) {
        for (int p = 0; p < kPacks; ++p)
          rests[i][p] = at(first + i) < size_ ? strip[at(first + i) * kPacks + p] : P(0);
      }
      for (int64_t j = 0; j < first; ++j) {
        for (int i = 0; i < kBlock; ++i) {
          for (int p = 0; p < kPacks; ++p)
            rests[i][p] = fma(step(first + i, j), strip[at(j) * kPacks + p], rests[i][p]);
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kBlock; ++j) {
        for (int p = 0; p < kPacks; ++p) {
          const P solved = at(first + j) < size_ ? rests[j][p] * P(reciprocals_[at(first + j)]) : P(0);
          strip[at(first + j) * kPacks + p] = solved;
          for (int i = j + 1; i < kBlock; ++i)
            rests[i][p] = fma(step(first + i, first + j), solved, rests[i][p]);
        }
      }
    }
  }

  // Returns a bit for each row that has to be done by itself. `spare` is room for another strip.
  uint64_t whiten_strip(const Place& place, int length, P* strip, P* spare, P* squares) {
    load_strip(kY, place, length, strip);
    if (grouping_.step(job_.inputs[kMu]) == 0) {
      load_vector(kMu, place.inputs[kMu], size_, centre_.data());
      for (int64_t i = 0; i < size_; ++i) {
        for (int p = 0; p < kPacks; ++p) strip[i * kPacks + p] -= P(Real(centre_[i]));
      }
    } else {
      load_strip(kMu, place, length, spare);
      for (int64_t i = 0; i < size_ * kPacks; ++i) strip[i] -= spare[i];
    }
    solve_strip<false>(strip);
    P sums[kPacks] = {P(0), P(0), P(0), P(0)};
    for (int64_t i = 0; i < size_; ++i) {
      for (int p = 0; p < kPacks; ++p) sums[p] = fma(strip[i * kPacks + p], strip[i * kPacks + p], sums[p]);
    }
    uint64_t others = 0;
    for (int p = 0; p < kPacks; ++p)
      squares[p] = sums[p], others |= (!(sums[p] < P(kHuge))).mask() << (p * kWidth);
    return others;
  }

  void run_rows(const Place& place, int length, uint64_t rows) {
    for (; rows && __builtin_ctzll(rows) < length; rows &= rows - 1) run_row(place, __builtin_ctzll(rows));
  }

  void forward_strip(const Place& place, int length) {
    P squares[kPacks];
    const uint64_t others = whiten_strip(place, length, whitened_.data(), weighted_.data(), squares);
    const int64_t step = grouping_.step(job_.outputs[kSquared]);
    Real* const squared = output<Real>(kSquared, place, 0);
    double* const unit = output<double>(kUnit, place, 0);
    for (int row = 0; row < length; ++row) squared[row * step] = lanes(squares, 0)[row], unit[row * step] = 1;
    run_rows(place, length, others);
  }

  void reverse_strip(const Place& place, int length) {
    P *const w = &whitened_[strips_ * padded_ * kPacks], *const v = &weighted_[strips_ * padded_ * kPacks];
    P weights[kPacks];
    const uint64_t others = whiten_strip(place, length, w, v, weights);
    Real* const weight = lanes(weights, 0);
    visit(job_.inputs[kInSquared].dtype, [&](auto type) {
      const int64_t first = place.inputs[kInSquared], step = grouping_.step(job_.inputs[kInSquared]);
      for (int row = 0; row < length; ++row)
        weight[row] = 2 * Real(read<decltype(type)>(job_.inputs[kInSquared].data, first + row * step));
    });
    std::fill(weight + length, weight + kStripRows, Real(0));
    for (uint64_t rows = others; rows; rows &= rows - 1) {
      const int row = __builtin_ctzll(rows);
      for (int64_t i = 0; i < size_; ++i) lanes(w, i)[row] = 0;
      weight[row] = 0;
    }
    for (int64_t i = 0; i < size_; ++i) {
      for (int p = 0; p < kPacks; ++p) v[i * kPacks + p] = w[i * kPacks + p] * weights[p];
    }
    if (solves_each_ && is_valid_) solve_strip<true>(v);
    for (int row = 0; job_.outputs[kInDifference].data && row < length; ++row) {
      Real* const in_difference = output<Real>(kInDifference, place, row);
      for (int64_t i = 0; i < size_; ++i) in_difference[i] = lanes(v, i)[row];
    }
    run_rows(place, length, others);
    if (++strips_ == kStrips) add_moments();
  }

  // Adds v w' over the strips in hand, for blocks on and below the diagonal, and the sum of v after each row.
  void add_moments() {
    const int64_t strip = padded_ * kPacks, end = strips_ * strip;
    for (int64_t first = 0; strips_ && first < padded_; first += kBlock) {
      for (int64_t column = 0; column < first + kBlock; column += 4) {
        P sums[kBlock * 4];
        for (P& sum : sums) sum = P(0);
        for (int64_t start = 0; start < end; start += strip) {
          TS_KEEP_LOOP
          for (int p = 0; p < kPacks; ++p) {
            const P *const v = &weighted_[start + first * kPacks + p],
                           *const w = &whitened_[start + column * kPacks + p];
#pragma GCC unroll 16
            for (int n = 0; n < kBlock * 4; ++n) sums[n] = fma(v[n / 4 * kPacks], w[n % 4 * kPacks], sums[n]);
          }
        }
        Real totals[kBlock * 4];
        for (int n = 0; n < kBlock * 4; n += kWidth) sums_across(sums + n).store_unaligned(totals + n);
        for (int i = 0; i < kBlock; ++i) {
          for (int j = 0; j < 4; ++j) moments_[(first + i) * (padded_ + 1) + column + j] += totals[i * 4 + j];
        }
      }
      for (int64_t i = first; i < first + kBlock; ++i) {
        P sum(0);
        for (int64_t start = 0; start < end; start += strip) {
          const P* const v = &weighted_[start + i * kPacks];
          sum += (v[0] + v[1]) + (v[2] + v[3]);
        }
        moments_[i * (padded_ + 1) + padded_] += reduce_add(sum);
      }
    }
    strips_ = 0;
  }

  void finish_moments() {
    if (!is_valid_) return;  // every row went by itself
    const auto row = [&](int64_t i) { return &moments_[i * (padded_ + 1)]; };
    for (int64_t i = size_ - 1; i >= 0; --i) {
      if (!solves_each_) {  // only the entries up to the diagonal are wanted, and they need no others
        for (int64_t k = i + 1; k < size_; ++k) {
          for (int64_t j = 0; j <= i; ++j) row(i)[j] -= factor(k, i) * row(k)[j];
          row(i)[padded_] -= factor(k, i) * row(k)[padded_];
        }
        for (int64_t j = 0; j <= i; ++j) row(i)[j] /= factor(i, i);
        row(i)[padded_] /= factor(i, i);
      }
      for (int64_t j = 0; j <= i; ++j) sums_[i * (size_ + 1) + j] -= row(i)[j];
      sums_[i * (size_ + 1) + size_] -= row(i)[padded_];
    }
  }

  const Job& job_;
  const Grouping& grouping_;
  const int64_t size_, padded_;
  const bool is_reverse_, uses_strips_, solves_each_;
  bool is_valid_ = false;
  int strips_ = 0;
  std::vector<double> factor_, vector_, centre_, sums_, moments_;
  std::vector<Real> steps_, reciprocals_;  // -L below its diagonal, and 1 over that
  std::vector<P> whitened_, weighted_;
};

template <class Real>
void run(const Job& job) {
  const Grouping grouping(job);
  const int64_t size = job.matrices->size, chunks = grouping.chunks;
  const auto write_sums = [&](int64_t group, const std::vector<double>& sums) {
    const Grouping::Place place = grouping.place(group, 0);
    Real* const in_centre = static_cast<Real*>(job.outputs[kInCentre].data) + place.outputs[kInCentre];
    Real* const in_factor = static_cast<Real*>(job.outputs[kInFactor].data) + place.outputs[kInFactor];
    for (int64_t i = 0; i < size; ++i) {
      std::copy_n(&sums[i * (size + 1)], size, in_factor + i * size);
      in_centre[i] = Real(sums[i * (size + 1) + size]);
    }
  };
  const bool is_reverse = job.input_count > 3;
  std::vector<std::vector<double>> sums(is_reverse && chunks > 1 ? grouping.groups * chunks : 0);
  share_out(job, grouping.groups * chunks, [&](int64_t first, int64_t end) {
    Whitener<Real> whitener(job, grouping);
    for (int64_t index = first; index < end; ++index) {
      chunks == 1 ? whitener.run_chunk(index, 0) : whitener.run_chunk(index / chunks, index % chunks);
      if (is_reverse) chunks == 1 ? write_sums(index, whitener.sums()) : void(sums[index] = whitener.sums());
    }
  });
  for (size_t first = 0; first < sums.size(); first += chunks) {
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (size_t n = 0; n < sums[first].size(); ++n) sums[first][n] += sums[first + chunk][n];
    }
    write_sums(first / chunks, sums[first]);
  }
}

}  // namespace ts::cpu::distances
