// Adds up the threads' shares of a summed output, in double and in an order that the shape alone fixes.
#pragma once

#ifdef __CUDACC__
#include <cub/warp/warp_reduce.cuh>
#endif

#include "cuda/pass.h"

namespace ts::cuda {

// Launches a warp for each item. Lane l gives body.part(item, l), and their sum goes to body.finish(item,
// sum).
template <class Body>
struct WarpSums {
  Body body;

#ifdef __CUDACC__
  __device__ void operator()(int64_t thread) const {
    using Reduce = cub::WarpReduce<double>;
    __shared__ typename Reduce::TempStorage storage[kBlockThreads / kWarpThreads];
    const int64_t item = thread / kWarpThreads;
    const int lane = threadIdx.x % kWarpThreads;
    const double sum = Reduce(storage[threadIdx.x / kWarpThreads]).Sum(body.part(item, lane));
    if (lane == 0) body.finish(item, sum);
  }
#else
  void operator()(int64_t thread) const {
    if (thread % kWarpThreads) return;
    double sum = 0;
    for (int lane = 0; lane < kWarpThreads; ++lane) sum += body.part(thread / kWarpThreads, lane);
    body.finish(thread / kWarpThreads, sum);
  }
#endif
};

// Each element of an output has `count` shares, which lie together.
struct Shares {
  double* data;
  int64_t elements, count;
  Sink output;
};

// Adds every `spacing`th share of each stretch into its first, or those of a sole stretch into the output.
struct Fold {
  static constexpr int64_t kTerms = std::max<int64_t>(kBusyThreads >> 8, 2 * kWarpThreads);  // of a stretch
  Shares shares;
  int64_t spacing;
  Divisor stretches;

  TS_INLINE double part(int64_t item, int lane) const {
    const int64_t element = stretches.divide(item), first = (item - element * stretches) * kTerms * spacing;
    double sum = 0;
    TS_UNROLL
    for (int64_t term = 0; term < kTerms; term += kWarpThreads) {
      const int64_t at = first + (term + lane) * spacing;
      sum += at < shares.count ? shares.data[element * shares.count + at] : 0;
    }
    return sum;
  }

  TS_INLINE void finish(int64_t item, double sum) const {
    if (stretches == 1) return shares.output.store(item, sum);
    const int64_t element = stretches.divide(item);
    shares.data[element * shares.count + (item - element * stretches) * kTerms * spacing] = sum;
  }
};

// For shares so few that most of a warp would idle, a thread takes each element.
struct ShortFold {
  Shares shares;

  TS_INLINE void operator()(int64_t element) const {
    double sum = 0;
    for (int64_t at = 0; at < shares.count; ++at) sum += shares.data[element * shares.count + at];
    shares.output.store(element, sum);
  }
};

inline void add_up(const Job& job, const Shares& shares) {
  if (shares.count <= kWarpThreads) return launch(job, shares.elements, ShortFold{shares});
  for (int64_t spacing = 1; spacing < shares.count; spacing *= Fold::kTerms) {
    const int64_t stretches = divide_up(shares.count, spacing * Fold::kTerms);
    launch(job, shares.elements * stretches * kWarpThreads, WarpSums<Fold>{{shares, spacing, stretches}});
  }
}

}  // namespace ts::cuda
