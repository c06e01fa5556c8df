// The CPU backend of one instruction set.
#include <pthread.h>

#include <exception>

#include "cpu/rows.h"
#include "cpu/worker.h"

namespace ts::cpu {
namespace {

// OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
bool is_forked = false;
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

template <class Share>
void run_shares(const Job& job, int threads, const Share& run_share) {
  if (threads == 1 || is_forked) {
    for (int thread = 0; thread < threads; ++thread) run_share(thread);
  } else {
    std::exception_ptr failure;  // one that left the parallel region would end the process
    // The team keeps torch's size even where some of it idles: resizing it costs more than the job.
#pragma omp parallel for schedule(static, 1) num_threads(job.threads)
    for (int thread = 0; thread < threads; ++thread) {
      try {
        run_share(thread);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  }
}

template <class Real>
void run_job(const Job& job, const Kernels& kernels) {
  Plan plan(job, kernels, job.regression ? design_tile_rows<Real>(job.regression->columns) : kTileSize<Real>);
  const int threads = std::min(job.threads, plan.chunks);
  run_shares(job, threads, [&](int thread) {
    Worker<Real> worker(plan);
    const int end = plan.chunks * (thread + 1) / threads;
    for (int chunk = plan.chunks * thread / threads; chunk < end; ++chunk) worker.run_chunk(chunk);
  });
  plan.write_sums();
}

void run_row_job(const Job& job) {
  const auto& kernels = find_op<RowKernels<RunMatrices>>(job.op);
  const int64_t count = job.elements();
  const int threads = int(std::min<int64_t>(job.threads, count));
  const auto first = [&](int thread) {
    return count / threads * thread + std::min<int64_t>(thread, count % threads);
  };
  run_shares(job, threads, [&](int thread) {
    (job.single ? kernels.in_float : kernels.in_double)(job, first(thread), first(thread + 1));
  });
}

class CpuBackend final : public Backend {
  Signature signature(std::string_view op) const override { return find_op<Kernels>(op).signature; }
  Parts parts(std::string_view op) const override { return find_op<RowKernels<RunMatrices>>(op).parts; }
  bool is_simd() const override { return true; }
  size_t workspace_bytes(const Job&) const override { return 0; }
  void run(const Job& job) const override {
    if (job.matrices) return run_row_job(job);
    const Kernels& kernels = find_op<Kernels>(job.op);
    job.single ? run_job<float>(job, kernels) : run_job<double>(job, kernels);
  }
};

}  // namespace
}  // namespace ts::cpu

const ts::Backend* torchstan_backend() {
  static ts::cpu::CpuBackend backend;
  return &backend;
}
