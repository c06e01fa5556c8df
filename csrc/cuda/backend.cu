// The CUDA backend.
#include "cuda/plan.h"
#include "cuda/rows.h"

namespace ts::cuda {
namespace {

using RowLaunchers = RowKernels<RunMatrices>;

// Goes through an elementwise job's launches, to make them or just to measure their workspace.
class Schedule {
 public:
  explicit Schedule(bool launches) : launches_(launches) {}

  size_t workspace_bytes() const { return bytes_; }

  void add(const Job& job, Workspace workspace) {
    const Launchers& launchers = find_op<Launchers>(job.op);
    const Regression* regression = job.regression;
    if (!regression) {
      add_passes(job, launchers.signature, launchers.by_order[job.request.order - 1], workspace);
    } else if (regression->added_to_input < 0) {  // the chain rule, which may write over its input
      if (regression->pulled_output >= 0) add_pull_back(job, workspace);
      Job product = job;
      product.regression = nullptr;
      add(product, workspace);
    } else if (!launchers.regression.careful) {
      throw std::invalid_argument("this op takes no regression on CUDA");
    } else if (regression->pulled_output < 0 || regression->columns <= kHeldPacks * width_of(job)) {
      add_passes(job, launchers.signature, launchers.regression, workspace);
    } else {
      add_wide_regression(job, workspace);
    }
  }

 private:
  static int width_of(const Job& job) { return job.single ? kPackWidth<float> : kPackWidth<double>; }

  void add_passes(const Job& job, const Signature& signature, const Kernels& kernels,
                  const Workspace& workspace) {
    const RunPass quick = job.single ? kernels.quick_in_float : kernels.quick_in_double;
    // A regression's threads hold a row each, so fewer fit: this many are one full wave on an H100.
    const Style style{quick && !job.regression ? width_of(job) : 1,
                      job.regression ? kBusyThreads * 3 / 16 : kBusyThreads, quick && kernels.careful};
    for (const Split& each : split(job))
      add_pass(job, signature, each, style, {quick, kernels.careful}, workspace);
  }

  // Passes follow each other on one stream, so each starts on the same workspace.
  void add_pass(const Job& job, const Signature& signature, const Split& split, const Style& style,
                std::initializer_list<RunPass> kernels, Workspace workspace) {
    const PassPlan plan(job, signature, split, style, workspace);
    bytes_ = std::max(bytes_, workspace.used());
    if (!launches_) return;
    for (const RunPass kernel : kernels) {
      if (kernel) kernel(job, plan.pass);
    }
    for (const Shares& shares : plan.shares) add_up(job, shares);
  }

  void add_pull_back(const Job& job, const Workspace& workspace) {
    const Split only_beta{job.varying_dims(job.regression->beta_gradient), {job.output_count}};
    const Style style{1, kBusyThreads / divide_up(job.regression->columns, width_of(job)), false};
    add_pass(job, find_op<Launchers>(job.op).signature, only_beta, style,
             {job.single ? PullBack<float>::run : PullBack<double>::run}, workspace);
  }

  // Keeps each row's partial, which is small beside a wide x, and then takes the chain rule with a gradient
  // of 1.
  void add_wide_regression(const Job& job, Workspace workspace) {
    Operand partials;
    partials.dtype = job.single ? DType::kFloat32 : DType::kFloat64;
    partials.data = workspace.take<char>(job.elements() * element_size(partials.dtype));
    if (!launches_) partials.data = this;  // any address: a plan only asks whether there is one
    for (int64_t dim = job.rank - 1, stride = 1; dim >= 0; stride *= job.sizes[dim--])
      partials.strides[dim] = job.sizes[dim] > 1 ? stride : 0;

    const int pulled = job.regression->pulled_output;
    Regression forward = *job.regression, backward = forward;
    forward.pulled_output = -1, backward.added_to_input = -1, backward.pulled_output = 0;
    Job step = job;
    step.regression = &forward, step.outputs[pulled] = partials;
    add(step, workspace);

    step.op = "chain_rule", step.regression = &backward, step.input_count = 2, step.output_count = 1;
    step.inputs[0] = {nullptr, DType::kFloat64, 1, {}}, step.inputs[1] = partials;
    step.outputs[0] = job.outputs[pulled];
    add(step, workspace);
  }

  const bool launches_;
  size_t bytes_ = 0;
};

class CudaBackend final : public Backend {
  Signature signature(std::string_view op) const override { return find_op<Launchers>(op).signature; }
  Parts parts(std::string_view op) const override { return find_op<RowLaunchers>(op).parts; }
  bool is_simd() const override { return false; }

  bool takes_weights(std::string_view op) const override {
    const auto found = op_table<Launchers>().find(op);
    return found != op_table<Launchers>().end() && found->second.by_order[0].quick_in_float;
  }

  size_t workspace_bytes(const Job& job) const override {
    if (job.matrices)
      return job.elements() * job.matrices->size * find_op<RowLaunchers>(job.op).sums * sizeof(double);
    Schedule schedule(false);
    schedule.add(job, Workspace(nullptr));
    return schedule.workspace_bytes();
  }

  void run(const Job& job) const override {
    const DeviceGuard guard(job);
    if (job.matrices) {
      const RowLaunchers& launchers = find_op<RowLaunchers>(job.op);
      return (job.single ? launchers.in_float : launchers.in_double)(job);
    }
    Schedule(true).add(job, Workspace(job.workspace));
  }
};

}  // namespace
}  // namespace ts::cuda

const ts::Backend* torchstan_backend() {
  static ts::cuda::CudaBackend backend;
  return &backend;
}
