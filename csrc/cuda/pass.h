// A pass: one walk of the GPU's threads over a job's elements. plan.h decides what the passes are.
//
// The last dimension is cut into packs, and the dimensions are split into kept and summed ones. A group is
// one index of the kept dimensions, and its members are all indices of the others. Each thread takes a slice
// of one group's members, and adds them up in double; sums.h then adds the slices. There are no atomics, so a
// sum is the same on every run.
#pragma once

#include "cuda/launch.h"
#include "cuda/packs.h"

namespace ts::cuda {

// Divides numbers below 2^63 by a multiplication: n / d = (n + n m / 2^64) / 2^s, with 2^s the first power
// of two from d on, and 2^64 + m just above 2^(64 + s) / d. A GPU has no instruction that divides integers.
class Divisor {
 public:
  Divisor(int64_t divisor = 1) : divisor_(divisor) {
    while ((uint64_t(1) << shift_) < uint64_t(divisor)) ++shift_;
    multiplier_ = uint64_t((__uint128_t((uint64_t(1) << shift_) - divisor) << 64) / divisor) + 1;
  }

  TS_INLINE operator int64_t() const { return divisor_; }
  TS_INLINE int64_t divide(int64_t n) const {
    return int64_t((uint64_t((__uint128_t(uint64_t(n)) * multiplier_) >> 64) + uint64_t(n)) >> shift_);
  }

 private:
  int64_t divisor_;
  uint64_t multiplier_;
  int shift_ = 0;
};

// A thread's members. They are every `slices`th index from `first` up to `end`, over all the dimensions.
struct Share {
  int64_t thread, group, slice, first, end;
};

// The dimensions, with the kept ones first.
struct Walk {
  int rank = 0;
  int packed_dim = 0;  // where the job's last dimension is now
  int width = 1;       // elements in a pack
  bool keeps_packed_dim = false;
  int64_t columns = 1;  // elements along the packed dimension
  int64_t members = 1;
  Divisor groups, slices;
  Divisor sizes[kMaxRank];
  int64_t whole_leap = 0, whole_strides[kMaxRank] = {};  // of every whole output, as in Source

  TS_INLINE int64_t threads() const { return groups * slices; }

  // Neighbouring threads take neighbouring packs.
  TS_INLINE Share share(int64_t thread) const {
    const Divisor& inner = keeps_packed_dim ? groups : slices;
    const int64_t quotient = inner.divide(thread), remainder = thread - quotient * inner;
    const int64_t group = keeps_packed_dim ? remainder : quotient,
                  slice = keeps_packed_dim ? quotient : remainder;
    return {thread, group, slice, group * members + slice, (group + 1) * members};
  }

  // The elements that a thread's sums belong to, in an output with a number for each group and lane.
  struct Run {
    int64_t first;
    int length;
  };
  TS_INLINE Run run_of(const Share& share) const {
    if (!keeps_packed_dim) return {share.group, 1};
    const int64_t row = sizes[packed_dim].divide(share.group);
    const int64_t column = (share.group - row * sizes[packed_dim]) * width;
    return {row * columns + column, lanes_from(column)};
  }

  // Where a thread puts its share of an element of a summed output. Each element's shares lie together.
  TS_INLINE int64_t slot(const Sink& sink, const Share& share, int64_t element) const {
    return sink.kind == Sink::kTotal ? element * threads() + share.thread : element * slices + share.slice;
  }

  TS_INLINE int lanes_from(int64_t column) const {
    return columns - column < width ? int(columns - column) : width;
  }
};

// Where a pack lies in each source and in the whole outputs.
template <int Sources>
struct Position {
  Array<int64_t, Sources> sources;
  int64_t whole;
  int lanes;          // fewer than the width at the end of a row
  int64_t remaining;  // indices after this one in the walk's last dimension
};

// What a pass's kernels need besides its operands.
struct Settings {
  Request request;
  bool single = false;
  bool is_weighted = false;      // the source after the op's inputs multiplies the results
  bool shares_terms = false;     // all of a thread's elements have the same shared terms
  bool scales_in_place = false;  // a product with one number, written over its other factor
  int64_t columns_of_x = 0;

  // A word for each thread, with a bit for each 2^mark_shift of its packs. The quick kernel sets it where it
  // has left an element out. Null if there is no quick kernel, so that all elements are left.
  uint32_t* marks = nullptr;
  int mark_shift = 0;

  TS_INLINE uint32_t mark(int64_t step) const { return 1u << int(step >> mark_shift); }
};

template <int Sources, int Sinks>
struct Pass : Settings {
  Walk walk;
  Source sources[Sources];
  Sink sinks[Sinks];

  Pass() = default;

  // A kernel's parameters hold only as many operands as its op has.
  template <int MoreSources, int MoreSinks>
  explicit Pass(const Pass<MoreSources, MoreSinks>& larger) : Settings(larger), walk(larger.walk) {
    static_assert(Sources <= MoreSources && Sinks <= MoreSinks);
    std::copy_n(larger.sources, Sources, sources);
    std::copy_n(larger.sinks, Sinks, sinks);
  }

  TS_INLINE Position<Sources> locate(int64_t index) const {
    Position<Sources> at{};
    int64_t pack = 0;
    const auto move = [&](int dim, int64_t count) {
      TS_UNROLL
      for (int i = 0; i < Sources; ++i) at.sources[i] += count * sources[i].strides[dim];
      at.whole += count * walk.whole_strides[dim];
      if (dim == walk.packed_dim) pack = count;
      if (dim == walk.rank - 1) at.remaining = walk.sizes[dim] - 1 - count;
    };
    TS_KEEP_LOOP
    for (int dim = walk.rank - 1; dim > 0; --dim) {
      const int64_t outer = walk.sizes[dim].divide(index);
      move(dim, index - outer * walk.sizes[dim]);
      index = outer;
    }
    move(0, index);
    at.lanes = walk.lanes_from(pack * walk.width);
    return at;
  }

  // Moves to a thread's next index, by additions alone while that is inside the same row.
  TS_INLINE void advance(Position<Sources>& at, int64_t index) const {
    at.remaining -= walk.slices;
    if (at.remaining <= 0) {
      at = locate(index);
      return;
    }
    TS_UNROLL
    for (int i = 0; i < Sources; ++i) at.sources[i] += sources[i].leap;
    at.whole += walk.whole_leap;
  }
};

// After an op's inputs come a weight, or x and beta. After its outputs comes the gradient in beta.
using AnyPass = Pass<kMaxInputs + 2, kMaxOutputs + 1>;
using RunPass = void (*)(const Job&, const AnyPass&);

// An op's kernels. The quick ones take the ordinary elements of a closed form, and the careful ones the rest.
struct Kernels {
  RunPass quick_in_float = nullptr, quick_in_double = nullptr;
  RunPass careful = nullptr;  // null if all elements are ordinary
};

struct Launchers {
  Signature signature;
  Kernels by_order[2], regression;
};

// An incoming gradient of zero gives zero, whatever the partial, so that masking works.
template <class Real>
TS_INLINE Real weigh(Real weight, Real partial) {
  return weight == 0 ? 0 : weight * partial;
}

}  // namespace ts::cuda
