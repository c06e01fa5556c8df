// The CPU backend of one instruction set.
#include "cpu/categories.h"
#include "cpu/distances/own_factors.h"
#include "cpu/distances/tangents.h"
#include "cpu/distances/whitener.h"
#include "cpu/squares.h"
#include "cpu/worker.h"

namespace ts::cpu {
namespace {

template <class Real>
void run_job(const Job& job, const Kernels& kernels) {
  Plan plan(job, kernels, job.regression ? design_tile_rows<Real>(job.regression->columns) : kTileSize<Real>);
  share_out(job, plan.chunks, [&](int64_t first, int64_t end) {
    Worker<Real> worker(plan);
    for (int chunk = int(first); chunk < end; ++chunk) worker.run_chunk(chunk);
  });
  plan.write_sums();
}

void run_distances(const Job& job) {
  using namespace distances;
  const Grouping grouping(job);
  using P = Pack<double>;
  if (job.input_count > kYDirection) {
    using Abreast = OwnFactors<double, Dual<P>>;
    return grouping.run > 2 ? run_groups<Differentiator<P>, Abreast, double>(grouping)
                            : run_groups<Differentiator<double>, Abreast, double>(grouping);
  }
  job.single ? run_groups<Whitener<float>, OwnFactors<float, P>, float>(grouping)
             : run_groups<Whitener<double>, OwnFactors<double, P>, double>(grouping);
}

void run_row_job(const Job& job) {
  if (job.op == "distances") return run_distances(job);
  if (job.op == "categories")
    return job.single ? CategoryBlocks<float>::run(job) : CategoryBlocks<double>::run(job);
  const auto& kernels = find_op<RowKernels<RunMatrices>>(job.op);
  const RunMatrices run = job.single ? kernels.in_float : kernels.in_double;
  if (!run) throw std::invalid_argument("the op works in float64 alone");
  share_out(job, job.elements(), [&](int64_t first, int64_t end) { run(job, first, end); });
}

[[maybe_unused]] const bool has_own_ops = add_square_ops();

class CpuBackend final : public Backend {
  Signature signature(std::string_view op) const override { return find_op<Kernels>(op).signature; }
  Parts parts(std::string_view op) const override { return find_op<RowKernels<RunMatrices>>(op).parts; }
  bool is_simd() const override { return true; }
  size_t workspace_bytes(const Job&) const override { return 0; }
  void run(const Job& job) const override {
    if (job.matrices) return run_row_job(job);
    const Kernels& kernels = find_op<Kernels>(job.op);
    if (job.single && kernels.in_float) return run_job<float>(job, kernels);
    run_job<double>(job, kernels);
  }
};

}  // namespace
}  // namespace ts::cpu

const ts::Backend* torchstan_backend() {
  static ts::cpu::CpuBackend backend;
  return &backend;
}
