// Squared Mahalanobis distances |w|^2, with w = L^-1 (y - mu): the job's operands, and its groups of rows.
//
// The inputs are y, mu and L. The reverse pass also has the gradients in the squared distances and in the log
// determinants, and its tangent a direction for each of the first three. A group is the rows that share one
// L.
#pragma once

#include <vector>

#include "core/op.h"
#include "cpu/threads.h"
#include "cpu/transfer.h"

namespace ts::cpu::distances {

enum Input { kY, kMu, kFactor, kInSquared, kInLogScale, kYDirection, kMuDirection, kFactorDirection };
enum Output { kUnit, kSquared, kLogScale };  // the distance is in that unit
// The second is summed over each group. The tangent has those of all these, and of two of the outputs.
enum Gradient { kInDifference, kInCentre, kInFactor, kOfSquared, kOfLogScale };

// A row whose squared distance is not below this takes a unit.
template <class Real>
constexpr double kHugeSquare = kIsSingle<Real> ? 0x1p100 : 0x1p900;

// Where one row's part of each operand begins.
struct Place {
  int64_t inputs[kFactorDirection + 1] = {}, outputs[kOfLogScale + 1] = {};
};

// The rows of a group are runs along the longest dimension that shares L, cut into chunks by the shape alone.
class Grouping {
 public:
  explicit Grouping(const Job& job) : job(job), size(job.matrices->size) {
    for (int dim = 0; dim < job.rank; ++dim) {
      // An expanded L is no shared one: each copy has a log determinant and a gradient.
      const bool is_own = job.outputs[kInFactor].strides[dim] != 0;
      (is_own ? groups : rows) *= job.sizes[dim];
      own_dims_ |= uint32_t(is_own) << dim;
      if (!is_own && job.sizes[dim] > run) run = job.sizes[dim], along_ = dim;
    }
    chunks = std::clamp<int64_t>(rows / std::max<int64_t>(2048, 16 * size), 1, 64);
  }

  const Job& job;
  const int64_t size;                             // K
  int64_t groups = 1, rows = 1, run = 1, chunks;  // the last three are those of one group

  int64_t step(const Operand& operand) const { return along_ < 0 ? 0 : operand.strides[along_]; }

  Place place(int64_t group, int64_t row) const {
    Place place;
    int64_t outer = row < run ? 0 : row / run;
    const int64_t inner = row - outer * run;
    for (int dim = job.rank - 1; dim >= 0; --dim) {
      int64_t at = inner;
      if (dim != along_) {
        int64_t& index = (own_dims_ >> dim) & 1 ? group : outer;
        const int64_t rest = index < job.sizes[dim] ? 0 : index / job.sizes[dim];
        at = index - rest * job.sizes[dim], index = rest;
      }
      for (int k = 0; k < job.input_count; ++k) place.inputs[k] += at * job.inputs[k].strides[dim];
      for (int k = 0; k < job.output_count; ++k) place.outputs[k] += at * job.outputs[k].strides[dim];
    }
    return place;
  }

  // Calls visit(place, length) on a chunk's rows, at most `longest` at a time. `start` is the group's place.
  template <class Visitor>
  void for_each_stretch(const Place& start, int64_t group, int64_t chunk, int longest,
                        const Visitor& visit) const {
    if (rows == 1) return visit(start, 1);
    for (int64_t row = first_row(chunk), end = first_row(chunk + 1); row < end;) {
      const int length = int(std::min<int64_t>({longest, end - row, run - (row < run ? row : row % run)}));
      visit(place(group, row), length);
      row += length;
    }
  }

  // The operands of a row that lies so many after a place.
  int64_t offset(int k, const Place& place, int row) const {
    return place.inputs[k] + row * step(job.inputs[k]);
  }
  double input(int k, const Place& place, int row) const {
    return job.inputs[k].load<double>(offset(k, place, row), false);
  }
  template <class Stored>
  Stored* output(int k, const Place& place, int row) const {
    return static_cast<Stored*>(job.outputs[k].data) + place.outputs[k] + row * step(job.outputs[k]);
  }

  // Calls take(row, j, entry) on the vectors of some rows. An input that was left out is zeros.
  template <class Taker>
  TS_INLINE void read_vectors(int k, const Place& place, int first, int end, const Taker& take) const {
    const int64_t across = job.matrices->extents[k].column_stride;
    read_input(k, [&](const auto& at) {
      for (int row = first; row < end; ++row) {
        const int64_t start = offset(k, place, row);
        for (int64_t j = 0; j < size; ++j) take(row, j, at(start + j * across));
      }
    });
  }

  // Calls take(i, j, entry) on the lower triangle of a matrix.
  template <class Taker>
  TS_INLINE void read_triangle(int k, const Place& place, const Taker& take) const {
    const Extent extent = job.matrices->extents[k];
    read_input(k, [&](const auto& at) {
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t j = 0; j <= i; ++j) take(i, j, at(place.inputs[k] + extent.offset(i, j)));
      }
    });
  }

  // Calls a reader with the function from an offset to an input's number there.
  template <class Reader>
  TS_INLINE void read_input(int k, const Reader& reader) const {
    const void* const data = job.inputs[k].data;
    if (!data) return reader([](int64_t) { return 0.0; });
    visit(job.inputs[k].dtype, [&](auto type) {
      reader([data](int64_t offset) { return double(read<decltype(type)>(data, offset)); });
    });
  }

 private:
  int64_t first_row(int64_t chunk) const { return rows / chunks * chunk + std::min(chunk, rows % chunks); }

  uint32_t own_dims_ = 0;
  int along_ = -1;
};

// Runs every chunk. A worker's run_chunk(place, group, chunk) leaves its sums(), unless the job has no
// gradients: K rows of that in L, each followed by an entry of that in mu. Groups that suit `Abreast` go
// there first.
template <class Worker, class Abreast, class Real>
void run_groups(const Grouping& grouping) {
  const int64_t size = grouping.size, chunks = grouping.chunks;
  const auto write_sums = [&](const Place& place, const std::vector<double>& sums) {
    Real* const in_centre = grouping.output<Real>(kInCentre, place, 0);
    Real* const in_factor = grouping.output<Real>(kInFactor, place, 0);
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j < size; ++j) in_factor[i * size + j] = Real(sums[i * (size + 1) + j]);
      in_centre[i] = Real(sums[i * (size + 1) + size]);
    }
  };
  const bool has_gradients = grouping.job.input_count > kInSquared;
  std::vector<std::vector<double>> sums(has_gradients && chunks > 1 ? grouping.groups * chunks : 0);
  share_out(grouping.job, grouping.groups * chunks, [&](int64_t first, int64_t end) {
    Worker worker(grouping);
    const auto run_alone = [&](int64_t index) {
      const int64_t group = chunks == 1 ? index : index / chunks;
      const Place place = grouping.place(group, 0);
      worker.run_chunk(place, group, index - group * chunks);
      if (has_gradients) chunks == 1 ? write_sums(place, worker.sums()) : void(sums[index] = worker.sums());
    };
    if (Abreast::suit(grouping, end - first)) {
      for (Abreast abreast(grouping); first + Abreast::kWidth <= end; first += Abreast::kWidth) {
        for (uint64_t lanes = abreast.run(first); lanes; lanes &= lanes - 1)
          run_alone(first + __builtin_ctzll(lanes));
      }
    }
    for (; first < end; ++first) run_alone(first);
  });
  for (size_t first = 0; first < sums.size(); first += chunks) {
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (size_t n = 0; n < sums[first].size(); ++n) sums[first][n] += sums[first + chunk][n];
    }
    write_sums(grouping.place(first / chunks, 0), sums[first]);
  }
}

}  // namespace ts::cpu::distances
