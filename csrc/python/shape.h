// Sizes or strides. The usual few stay off the heap: a small call would spend a tenth of its time in malloc.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace ts::python {

class Shape {
 public:
  explicit Shape(size_t rank = 0, int64_t value = 0) : rank_(rank) {
    if (rank > kLargestRank) throw std::invalid_argument("a tensor may have at most 64 dimensions");
    if (rank > kFew) many_.assign(rank, value);
    few_.fill(value);
  }

  size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  const int64_t* begin() const { return many_.empty() ? few_.data() : many_.data(); }
  const int64_t* end() const { return begin() + rank_; }
  int64_t& operator[](size_t dim) { return many_.empty() ? few_[dim] : many_[dim]; }
  int64_t operator[](size_t dim) const { return begin()[dim]; }
  int64_t& back() { return (*this)[rank_ - 1]; }
  int64_t back() const { return (*this)[rank_ - 1]; }
  void pop_back() { --rank_; }
  bool operator==(const Shape& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

  bool has_no_elements() const { return std::find(begin(), end(), 0) != end(); }

  // The size along a dimension of a broadcast shape of a higher rank.
  int64_t aligned(size_t dim, size_t rank) const {
    return dim + rank_ < rank ? 1 : (*this)[dim + rank_ - rank];
  }

  Shape broadcast_with(const Shape& other) const {
    Shape result(std::max(rank_, other.rank_));
    for (size_t dim = 0; dim < result.rank_; ++dim) {
      const int64_t own = aligned(dim, result.rank_), theirs = other.aligned(dim, result.rank_);
      if (own != theirs && own != 1 && theirs != 1)
        throw std::invalid_argument("the arguments' shapes do not broadcast");
      result[dim] = own == 1 ? theirs : own;
    }
    return result;
  }

 private:
  static constexpr size_t kFew = 4, kLargestRank = 64;
  size_t rank_;
  std::array<int64_t, kFew> few_;
  std::vector<int64_t> many_;
};

}  // namespace ts::python
