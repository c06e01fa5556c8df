// With the warp's sum in sums.h, the only code that needs a GPU. A kernel is a body that takes a thread's
// index and talks to no other thread, so without nvcc a plain loop can stand in for the launch, and the tests
// run the rest on the host.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/job.h"

namespace ts::cuda {

constexpr int kWarpThreads = 32;

TS_INLINE int64_t divide_up(int64_t count, int64_t part) { return (count + part - 1) / part; }

#ifdef __CUDACC__

// Enough to fill the largest GPUs a few times over. It is fixed, so a sum has one order on them all.
constexpr int64_t kBusyThreads = 1 << 18;
constexpr int kBlockThreads = 128;

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("torchstan: CUDA error: ") + cudaGetErrorString(status));
}

// Asking for just one block on a multiprocessor keeps ptxas from spilling registers to fit more.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, 1) kernel(const __grid_constant__ Body body, int64_t count) {
  const int64_t thread = int64_t(blockIdx.x) * kBlockThreads + threadIdx.x;
  if (thread < count) body(thread);
}

template <class Body>
void launch(const Job& job, int64_t count, const Body& body) {
  const int64_t blocks = divide_up(count, kBlockThreads);
  if (blocks == 0) return;
  if (blocks > INT32_MAX)
    throw std::length_error("torchstan: the job needs more threads than CUDA can launch");
  kernel<<<unsigned(blocks), kBlockThreads, 0, static_cast<cudaStream_t>(job.stream)>>>(body, count);
  check(cudaGetLastError());
}

// Makes the job's device current while it lives.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Job& job) : device_(job.device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device_));
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_;
};

#else

// A tiny GPU, on which small tests meet all that large input meets on a real one.
constexpr int64_t kBusyThreads = 1 << 8;

// Backwards, to upset any body that counts on its neighbours having run.
template <class Body>
void launch(const Job&, int64_t count, const Body& body) {
  for (int64_t thread = count; thread-- > 0;) body(thread);
}

struct DeviceGuard {
  explicit DeviceGuard(const Job&) {}
};

#endif

}  // namespace ts::cuda
