// The CUDA backend.
#include "cuda/passes.h"
#include "cuda/rows.h"

namespace ts::cuda {
namespace {

using RowLaunchers = RowKernels<RunMatrices>;

class CudaBackend final : public Backend {
  Signature signature(std::string_view op) const override { return find_op<Launchers>(op).signature; }
  Parts parts(std::string_view op) const override { return find_op<RowLaunchers>(op).parts; }
  bool is_simd() const override { return false; }

  // The passes follow each other on one stream, so they share it.
  size_t workspace_bytes(const Job& job) const override {
    if (job.matrices)
      return job.elements() * job.matrices->size * find_op<RowLaunchers>(job.op).sums * sizeof(double);
    size_t largest = 0;
    for (const Split& split : plan_passes(job, signature(job.op))) {
      size_t bytes = 0;
      for (int k = 0; k < job.output_count; ++k)
        bytes += is_summed_in(split, job, k) * split.threads() * sizeof(double);
      largest = std::max(largest, bytes);
    }
    return largest;
  }

  void run(const Job& job) const override {
    const DeviceGuard guard(job);
    if (job.matrices) {
      const RowLaunchers& launchers = find_op<RowLaunchers>(job.op);
      return (job.single ? launchers.in_float : launchers.in_double)(job);
    }
    const Launchers& launchers = find_op<Launchers>(job.op);
    for (const Split& split : plan_passes(job, launchers.signature)) {
      (job.single ? launchers.in_float : launchers.in_double[job.request.order - 1])(job, split);
    }
  }
};

}  // namespace
}  // namespace ts::cuda

const ts::Backend* torchstan_backend() {
  static ts::cuda::CudaBackend backend;
  return &backend;
}
