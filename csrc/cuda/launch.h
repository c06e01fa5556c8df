// The only code that needs a GPU. A kernel is a body that takes a thread's index and talks to no other
// thread, so without nvcc a plain loop can stand in for the launch, and the tests run the rest on the host.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/job.h"

namespace ts::cuda {

#ifdef __CUDACC__

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("torchstan: CUDA error: ") + cudaGetErrorString(status));
}

constexpr int kBlockThreads = 256;

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) kernel(const __grid_constant__ Body body, int64_t count) {
  const int64_t step = int64_t(gridDim.x) * kBlockThreads;
  for (int64_t index = int64_t(blockIdx.x) * kBlockThreads + threadIdx.x; index < count; index += step)
    body(index);
}

template <class Body>
void launch(const Job& job, int64_t count, const Body& body) {
  const auto blocks = unsigned(std::min<int64_t>((count - 1) / kBlockThreads + 1, 1 << 20));
  kernel<<<blocks, kBlockThreads, 0, static_cast<cudaStream_t>(job.stream)>>>(body, count);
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

template <class Body>
void launch(const Job&, int64_t count, const Body& body) {
  for (int64_t index = count; index-- > 0;) body(index);
}

struct DeviceGuard {
  explicit DeviceGuard(const Job&) {}
};

#endif

}  // namespace ts::cuda
