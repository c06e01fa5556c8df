// Turns views of tensors into a job, and runs it: broadcasting, devices, merged dimensions, threads.
#pragma once

#include "python/backends.h"

namespace ts::python {

// x (N, K) and beta (..., K) of a regression, and how they take part. See Regression in core/job.h.
struct Design {
  View x, beta;
  int added_to_input = -1, pulled_output = -1;
  View beta_gradient;
};

class Launcher {
 public:
  // Inputs of the op, and maybe a regression, which between them fix the shape and the device. For a row op
  // they are views of the batch alone.
  Launcher(std::string_view op, std::vector<View> inputs, std::optional<Design> design = std::nullopt,
           const Matrices* matrices = nullptr)
      : op_(op), inputs_(std::move(inputs)), design_(std::move(design)), matrices_(matrices) {
    std::vector<const View*> views;
    views.reserve(kMaxInputs + 2);
    for (const View& input : inputs_) views.push_back(&input);
    if (design_) {
      const View &x = design_->x, &beta = design_->beta;
      if (x.shape.size() != 2 || beta.shape.empty() || beta.shape.back() != x.shape[1])
        throw py::value_error("x and beta do not match");
      rows_ = x.first_column(false), coefficients_ = beta.first_column(true);
      views.insert(views.end(), {&rows_, &coefficients_});
    }
    for (const View* view : views) {
      shape_ = shape_.broadcast_with(view->shape);
      if (!device_) device_ = view->device;
    }
    for (const View* view : views) {
      // As in torch, a CPU tensor without dimensions may join any device.
      const bool fits = view->device ? view->device.equal(device_) : !device_ || view->shape.empty();
      if (!fits) throw py::value_error("the arguments are on different devices");
    }
    backend_ = &backend_for(device_);
    if (matrices_) return;
    signature_ = backend_->signature(op);
    if (int(inputs_.size()) != signature_.counts + signature_.reals)
      throw py::type_error("wrong number of arguments");
  }

  const Signature& signature() const { return signature_; }
  bool is_simd() const { return backend_->is_simd(); }
  bool takes_weights() const { return backend_->takes_weights(op_); }
  const View& input(int i) const { return inputs_[i]; }
  const Shape& shape() const { return shape_; }

  // Has the partials multiplied by a tensor of the job's shape.
  void weigh_by(View weights) {
    if (!takes_weights() || design_) throw py::value_error("the op takes no weights here");
    if (!(weights.shape == shape_) || !weights.device != !device_ ||
        (device_ && !device_.equal(weights.device)))
      throw py::value_error("the weights do not match the arguments");
    inputs_.push_back(std::move(weights));
  }

  View allocate(const Shape& shape, DType dtype) const { return View(shape, dtype, device_); }

  // An output with dimensions of its own after the job's.
  View allocate_each(const Shape& own, DType dtype) const {
    Shape shape(shape_.size() + own.size());
    for (size_t dim = 0; dim < shape.size(); ++dim)
      shape[dim] = dim < shape_.size() ? shape_[dim] : own[dim - shape_.size()];
    return allocate(shape, dtype);
  }

  View allocate_row_totals(DType dtype) const {
    if (shape_.empty()) throw py::value_error("the arguments have no dimension to sum along");
    Shape rows = shape_;
    rows.back() = 1;
    return allocate(rows, dtype);
  }

  // Has the regression sum x' (an output) into a new tensor of beta's shape.
  py::object pull_back(int output, DType dtype) {
    design_->pulled_output = output;
    design_->beta_gradient = allocate(design_->beta.shape, dtype);
    return design_->beta_gradient.tensor;
  }

  // Fills the outputs that hold a tensor. Each is summed to its own shape.
  void run(const std::vector<View>& outputs, Request request, bool single,
           std::atomic<bool>* found_invalid = nullptr) const {
    if (shape_.has_no_elements()) {
      for (const View& output : outputs) zero(output);
      if (design_) zero(design_->beta_gradient);
      return;
    }
    Job job;
    job.op = op_, job.request = request, job.single = single, job.found_invalid = found_invalid;
    job.matrices = matrices_;
    job.input_count = int(inputs_.size()), job.output_count = int(outputs.size());
    std::vector<Placement> placements;
    placements.reserve(kMaxInputs + kMaxOutputs);
    for (int i = 0; i < job.input_count; ++i) placements.push_back({&inputs_[i], &job.inputs[i]});
    for (int k = 0; k < job.output_count; ++k) {
      placements.push_back({&outputs[k], &job.outputs[k]});
      job.request.outputs |= unsigned(bool(outputs[k].tensor)) << k;
    }
    Regression regression;
    View gradient;
    if (design_) {
      regression.columns = design_->x.shape[1];
      regression.x_column_stride = design_->x.strides[1],
      regression.beta_column_stride = design_->beta.strides.back();
      regression.added_to_input = design_->added_to_input;
      if (design_->pulled_output >= 0 && regression.columns > 0) {
        regression.pulled_output = design_->pulled_output;
        job.request.outputs |= 1u << regression.pulled_output;
        gradient = design_->beta_gradient.first_column(true);
      }
      placements.insert(placements.end(), {{&rows_, &regression.x},
                                           {&coefficients_, &regression.beta},
                                           {&gradient, &regression.beta_gradient}});
      job.regression = &regression;
    }
    lay_out(job, placements);
    submit(job);
  }

 private:
  struct Placement {
    const View* view;
    Operand* operand;
  };

  static void zero(const View& output) {
    if (output.tensor) output.tensor.attr("zero_")();
  }

  int64_t stride_along(const View& view, size_t dim) const {
    return view.shape.aligned(dim, shape_.size()) == 1 ? 0 : view.strides.aligned(dim, shape_.size());
  }

  // Drops dimensions of size 1, and merges each with the one before where every operand allows it.
  void lay_out(Job& job, const std::vector<Placement>& placements) const {
    for (const auto& [view, operand] : placements) {
      operand->data = view->data, operand->dtype = view->dtype, operand->constant = view->constant;
      operand->strides[0] = 0;
      if (device_ && view->data && !view->device) {
        operand->constant = operand->load<double>(0, false);
        operand->data = nullptr;
      }
    }
    int64_t elements = 1;
    for (size_t dim = 0; dim < shape_.size(); ++dim) {
      const int64_t size = shape_[dim];
      const bool is_rows = design_ && dim + 1 == shape_.size();
      if (__builtin_mul_overflow(elements, size, &elements))
        throw py::value_error("the broadcast shape has more than 2^63 elements");
      if (size == 1 && !is_rows) continue;
      const bool merges = job.rank > 0 && !is_rows &&
                          std::all_of(placements.begin(), placements.end(), [&](const Placement& p) {
                            return p.operand->strides[job.rank - 1] == stride_along(*p.view, dim) * size;
                          });
      if (!merges) {
        if (job.rank == kMaxRank)
          throw py::value_error("more than 25 dimensions of the arguments differ in layout");
        job.sizes[job.rank++] = 1;
      }
      job.sizes[job.rank - 1] *= size;
      for (const auto& [view, operand] : placements)
        operand->strides[job.rank - 1] = stride_along(*view, dim);
    }
    if (job.rank == 0) job.sizes[job.rank++] = 1;
  }

  void submit(Job& job) const {
    View workspace;
    if (const size_t bytes = backend_->workspace_bytes(job)) {
      workspace = allocate(Shape(1, bytes), DType::kUInt8);
      job.workspace = workspace.data;
    }
    if (device_) {
      job.device = device_.attr("index").cast<int>();
      job.stream = PyLong_AsVoidPtr(
          torch().module.attr("cuda").attr("current_stream")(device_).attr("cuda_stream").ptr());
    }
    if (device_ || job.is_small()) return backend_->run(job);
    job.threads = torch().get_num_threads().cast<int>();
    const py::gil_scoped_release unlocked;
    backend_->run(job);
  }

  std::string_view op_;
  std::vector<View> inputs_;
  std::optional<Design> design_;
  const Matrices* matrices_;
  View rows_, coefficients_;  // x and beta over the job's shape
  Shape shape_;
  py::object device_;
  const Backend* backend_;
  Signature signature_{};
};

}  // namespace ts::python
