// Cuts a job's shape into tiles, and says where an operand's elements lie within one.
#pragma once

#include <algorithm>
#include <vector>

#include "core/job.h"

namespace ts::cpu {

struct Tile {
  int64_t first[kMaxRank];  // the coordinates of its first element, up to the split dimension
  int length;
};

// Where the elements of any tile lie, relative to its first.
struct Layout {
  enum Kind { kConstant, kContiguous, kScattered } kind = kConstant;
  std::vector<int64_t> offsets;    // if scattered
  int run = 1;                     // so many elements in a row have one offset, as a per-row parameter's do
  int stretch = 1;                 // so many in a row are contiguous, as a per-column parameter's are
  bool runs_are_adjacent = false;  // run r has the offset r
  std::vector<uint16_t> runs;      // which run each element is in, if they are longer than 1

  int64_t offset(int position) const {
    return kind == kScattered ? offsets[position] : kind == kContiguous ? position : 0;
  }
};

// A tile takes the last few dimensions whole and a stretch of the one before, the split dimension.
class Tiling {
 public:
  // Only dimensions from `first_dim` on may lie within a tile. Tiles follow each other in row-major order.
  Tiling(const Job& job, int capacity, int first_dim) : job_(job), split_(job.rank - 1) {
    while (split_ > first_dim && job.sizes[split_] <= capacity / slab_) slab_ *= int(job.sizes[split_--]);
    stretch_ = capacity / slab_;
    if (stretch_ > kWidestPack) stretch_ -= stretch_ % kWidestPack;
    stretch_ = std::min(stretch_, job.sizes[split_]);
    move_first_along(0);
    for (int dim = 0; dim <= split_; ++dim) {
      steps_[dim] = dim == split_ ? (job.sizes[dim] - 1) / stretch_ + 1 : job.sizes[dim];
      count_ *= steps_[dim];
    }
  }

  // Has tiles move along a set of dimensions first, so that what is constant along those can be kept.
  void move_first_along(uint32_t dims) {
    int placed = 0;
    for (const bool first : {true, false}) {
      for (int dim = split_; dim >= 0; --dim) {
        if (bool((dims >> dim) & 1) == first) fastest_first_[placed++] = dim;
      }
    }
  }

  // A row is the tiles along the split dimension.
  uint32_t dims_across_rows() const { return (1u << split_) - 1; }
  int64_t tiles_in_row() const { return steps_[split_]; }
  int64_t count() const { return count_; }
  int longest() const { return int(stretch_) * slab_; }

  Tile operator[](int64_t index) const {
    Tile tile;
    for (int i = 0; i < split_; ++i) {
      const int dim = fastest_first_[i];
      tile.first[dim] = index % steps_[dim];
      index /= steps_[dim];
    }
    tile.first[fastest_first_[split_]] = index;
    tile.first[split_] *= stretch_;
    tile.length = int(std::min(stretch_, job_.sizes[split_] - tile.first[split_])) * slab_;
    return tile;
  }

  int64_t offset(const Operand& operand, const Tile& tile) const {
    int64_t offset = 0;
    for (int dim = 0; dim <= split_; ++dim) offset += tile.first[dim] * operand.strides[dim];
    return offset;
  }

  Layout layout(const Operand& operand) const {
    bool constant = true, contiguous = true;
    int64_t dense = 1;
    for (int dim = job_.rank - 1; dim >= split_; dense *= extent(dim--)) {
      if (extent(dim) == 1) continue;
      constant &= operand.strides[dim] == 0;
      contiguous &= operand.strides[dim] == dense;
    }
    if (constant || contiguous)
      return {constant ? Layout::kConstant : Layout::kContiguous, {}, 1, 1, false, {}};

    std::vector<int64_t> offsets(longest());
    dense = 1;
    for (int dim = job_.rank - 1; dim >= split_; dense *= extent(dim--)) {
      for (int64_t i = dense; i < dense * extent(dim); ++i)
        offsets[i] = offsets[i - dense] + operand.strides[dim];
    }
    const int64_t stride = operand.strides[job_.rank - 1];
    const int row = int(extent(job_.rank - 1));
    bool adjacent = stride == 0;
    for (int r = 0; adjacent && r < longest() / row; ++r) adjacent = offsets[r * row] == r;
    std::vector<uint16_t> runs(stride == 0 ? longest() : 0);
    for (size_t i = row; i < runs.size(); ++i) runs[i] = runs[i - row] + 1;
    return {Layout::kScattered,    std::move(offsets), stride == 0 ? row : 1,
            stride == 1 ? row : 1, adjacent,           std::move(runs)};
  }

 private:
  static constexpr int kWidestPack = 16;

  int64_t extent(int dim) const { return dim == split_ ? stretch_ : job_.sizes[dim]; }

  const Job& job_;
  int split_;
  int slab_ = 1;  // elements in the dimensions after the split one
  int64_t stretch_;
  int fastest_first_[kMaxRank];
  int64_t steps_[kMaxRank];
  int64_t count_ = 1;
};

}  // namespace ts::cpu
