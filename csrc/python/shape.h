// Sizes or strides, kept off the heap: a small call would spend a tenth of its time in malloc.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

namespace ts::python {

class Shape {
 public:
  explicit Shape(size_t rank = 0, int64_t value = 0) : rank_(rank) {
    if (rank > kCapacity) throw std::invalid_argument("a tensor may have at most 64 dimensions");
    std::fill_n(values_, rank, value);
  }
  Shape(const Shape& other) { *this = other; }
  Shape& operator=(const Shape& other) {
    rank_ = other.rank_;
    for (size_t dim = 0; dim < rank_; ++dim) values_[dim] = other[dim];
    return *this;
  }

  size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + rank_; }
  int64_t& operator[](size_t dim) { return values_[dim]; }
  int64_t operator[](size_t dim) const { return values_[dim]; }
  int64_t& back() { return values_[rank_ - 1]; }
  int64_t back() const { return values_[rank_ - 1]; }
  void pop_back() { --rank_; }
  bool operator==(const Shape& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

  bool has_no_elements() const { return std::find(begin(), end(), 0) != end(); }

  // The size along a dimension of a broadcast shape of a higher rank.
  int64_t aligned(size_t dim, size_t rank) const {
    return dim + rank_ < rank ? 1 : values_[dim + rank_ - rank];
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
  static constexpr size_t kCapacity = 64;
  size_t rank_;
  int64_t values_[kCapacity];
};

}  // namespace ts::python
