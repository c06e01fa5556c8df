// torchstan._C: runs an op, by name, on tensors and Python numbers. It knows nothing of autograd.
// torchstan/_C.pyi documents each function.
#include <pybind11/stl.h>

#include "python/dirichlet_multinomial.h"
#include "python/distances.h"
#include "python/launcher.h"
#include "python/matrices.h"
#include "python/recompute.h"

namespace ts::python {
namespace {

std::vector<View> views_of(const py::sequence& arguments) {
  const py::tuple items(arguments);
  std::vector<View> views;
  views.reserve(items.size());
  for (const py::handle argument : items) views.push_back(View(argument).within_storage());
  return views;
}

std::optional<Design> design_of(const py::object& x_and_beta, int added_to_input) {
  if (x_and_beta.is_none()) return std::nullopt;
  const py::tuple pair(x_and_beta);
  return Design{View(pair[0]).within_storage(), View(pair[1]).within_storage(), added_to_input, -1, {}};
}

py::list tensors_of(const std::vector<View>& views) {
  py::list tensors;
  for (const View& view : views) {
    if (view.tensor) tensors.append(view.tensor);
  }
  return tensors;
}

DType floating_dtype(py::handle dtype) {
  const DType type = torch().read_dtype(dtype);
  if (type > DType::kBFloat16) throw py::type_error("the result's dtype must be floating");
  return type;
}

DType working_dtype(DType result) { return result == DType::kFloat64 ? result : DType::kFloat32; }

bool has_memory(py::handle tensor) {
  const Torch& t = torch();
  PyObject* address = PyObject_CallMethodNoArgs(tensor.ptr(), t.data_ptr.ptr());
  if (!address) {  // sparse, or a wrapper of torch.func's
    PyErr_Clear();
    return false;
  }
  return PyLong_AsVoidPtr(owned(address).ptr()) != nullptr;
}

bool is_plain(py::handle tensor) {
  const Torch& t = torch();
  const py::handle type = py::type::handle_of(tensor);
  return (type.is(t.tensor_type) || type.is(t.parameter_type)) && has_memory(tensor) &&
         t.find_dtype(attribute(tensor, t.dtype)) && call(tensor, t.is_neg).ptr() == Py_False;
}

int inspect(const py::sequence& arguments) {
  const Torch& t = torch();
  int requiring_grad = 0, bit = 1;
  for (const py::handle argument : py::tuple(arguments)) {
    if (!is_number(argument)) {
      if (!is_plain(argument)) return -1;
      if (attribute(argument, t.requires_grad).ptr() == Py_True) requiring_grad |= bit;
    }
    bit <<= 1;
  }
  return requiring_grad;
}

py::list evaluate(std::string_view op, const py::sequence& arguments, unsigned wanted, py::handle dtype,
                  bool total, const py::object& design, bool wants_beta) {
  constexpr int kPredictor = 1;  // a regression adds to the argument after the outcome
  Launcher launcher(op, views_of(arguments), design_of(design, kPredictor));
  const auto [counts, reals, shared] = launcher.signature();
  const DType result = floating_dtype(dtype), working = working_dtype(result);
  std::vector<View> outputs(1 + reals);
  outputs[0] = total ? launcher.allocate_total(result) : launcher.allocate(result);
  for (int i = 0; i < reals; ++i) {
    if ((wanted >> i) & 1)
      outputs[1 + i] =
          total ? launcher.allocate_like(launcher.input(counts + i), working) : launcher.allocate(working);
  }
  py::list tensors = tensors_of(outputs);
  if (wants_beta && !design.is_none()) tensors.append(launcher.pull_back(1 + kPredictor - counts, working));
  launcher.run(outputs, {}, working == DType::kFloat32);
  return tensors;
}

py::list evaluate_dirichlet_multinomial(const py::sequence& arguments, bool wants_alpha, py::handle dtype,
                                        bool total) {
  const std::vector<View> views = views_of(arguments);
  const DType result = floating_dtype(dtype);
  return tensors_of(
      dirichlet_multinomial(views.at(0), views.at(1), wants_alpha, result, working_dtype(result), total));
}

py::list evaluate_distances(const py::sequence& arguments, bool wants_difference) {
  return tensors_of(distances(views_of(arguments), wants_difference));
}

py::object count_totals(py::handle ns) {
  const Launcher launcher("dirichlet_multinomial_count", {View(ns).within_storage()});
  const View totals = launcher.allocate_row_totals(DType::kFloat64);
  launcher.run({totals}, {}, launcher.input(0).dtype == DType::kFloat32);
  return totals.tensor;
}

py::list evaluate_matrices(std::string_view op, const py::sequence& arguments, int64_t size, unsigned wanted,
                           py::handle dtype, py::handle scalar_dtype) {
  return tensors_of(run_row_op(op, views_of(arguments), size, wanted, working_dtype(floating_dtype(dtype)),
                               floating_dtype(scalar_dtype)));
}

std::pair<std::string_view, std::string_view> matrix_parts(std::string_view op) {
  const Parts parts = backend_for({}).parts(op);
  return {parts.inputs, parts.outputs};
}

py::list hessian(std::string_view op, const py::sequence& arguments, py::handle dtype, unsigned wanted) {
  const Launcher launcher(op, views_of(arguments));
  const int reals = launcher.signature().reals;
  if (reals == 0) throw py::value_error("the op has no real argument");
  std::vector<View> triangle(reals * (reals + 1) / 2);
  for (int j = 0; j < reals; ++j) {
    if (!((wanted >> j) & 1)) continue;
    std::vector<View> column(reals);
    for (int i = j; i < reals; ++i) {
      if (!((wanted >> i) & 1)) continue;
      column[i] = triangle[i * (i + 1) / 2 + j] = launcher.allocate(floating_dtype(dtype));
    }
    Request request{2};
    request.column = j;
    launcher.run(column, request, false);
  }
  return tensors_of(triangle);
}

bool is_all_ones(const View& view) {
  const bool single_element =
      std::all_of(view.strides.begin(), view.strides.end(), [](int64_t stride) { return stride == 0; });
  return single_element && view.data && !view.device &&
         Operand{view.data, view.dtype, 0, {}}.load<double>(0, false) == 1;
}

py::list chain_rule(py::handle gradient, const py::sequence& partials, const py::sequence& arguments,
                    bool may_overwrite, const py::object& design) {
  const View incoming(gradient);
  py::list gradients;
  for (size_t i = 0; i < partials.size(); ++i) {
    const py::object argument = arguments[i];
    const View partial(partials[i]), like = argument.is_none() ? View() : View(argument);
    const bool pulls_back = i == 0 && !design.is_none();
    const bool reuses =
        may_overwrite && like.tensor && like.shape == partial.shape && like.dtype == partial.dtype;
    if (reuses && !pulls_back && is_all_ones(incoming)) {
      gradients.append(partial.tensor);
      continue;
    }
    Launcher launcher("chain_rule", {incoming, partial}, pulls_back ? design_of(design, -1) : std::nullopt);
    std::vector<View> outputs(1);
    if (like.tensor) outputs[0] = reuses ? partial : launcher.allocate_like(like, like.dtype);
    gradients.append(like.tensor ? outputs[0].tensor : py::none());
    if (pulls_back) gradients.append(launcher.pull_back(0, partial.dtype));
    launcher.run(outputs, {}, partial.dtype == DType::kFloat32);
  }
  return gradients;
}

bool should_recompute(std::string_view op, const py::sequence& arguments, unsigned wanted, py::handle dtype) {
  py::object device;
  for (const py::handle argument : py::tuple(arguments)) {
    if (!is_number(argument) && attribute(argument, torch().is_cpu).ptr() != Py_True)
      device = attribute(argument, torch().device);
  }
  return backend_for(device).takes_weights(op) &&
         recomputing_moves_less(Launcher(op, views_of(arguments)), wanted,
                                working_dtype(floating_dtype(dtype)));
}

py::list recompute_gradients(std::string_view op, const py::sequence& arguments, unsigned wanted,
                             py::handle dtype, py::handle gradient) {
  return tensors_of(recompute(Launcher(op, views_of(arguments)), View(gradient), wanted,
                              working_dtype(floating_dtype(dtype))));
}

std::optional<bool> is_valid(std::string_view op, const py::sequence& arguments) {
  for (const py::handle argument : py::tuple(arguments)) {
    if (!is_number(argument) && !(is_plain(argument) && attribute(argument, torch().is_cpu).ptr() == Py_True))
      return std::nullopt;
  }
  const Launcher launcher(op, views_of(arguments));
  if (!launcher.is_simd()) return std::nullopt;
  std::atomic<bool> found_invalid = false;
  launcher.run({}, {}, launcher.input(0).dtype != DType::kFloat64, &found_invalid);
  return !found_invalid;
}

}  // namespace
}  // namespace ts::python

PYBIND11_MODULE(_C, module) {
  using namespace ts::python;
  torch();
  module.def("supported_x86_sets", supported_x86_sets);
  module.def("use_cpu_backend", [](const std::string& path) { cpu_backend = load_backend(path); });
  module.def("cpu_backend_is_simd", [] { return backend_for({}).is_simd(); });
  module.def("count_arguments", [](std::string_view op) { return backend_for({}).signature(op).counts; });
  module.def("inspect", inspect);
  module.def("evaluate", evaluate);
  module.def("evaluate_dirichlet_multinomial", evaluate_dirichlet_multinomial);
  module.def("evaluate_distances", evaluate_distances);
  module.def("count_totals", count_totals);
  module.def("evaluate_matrices", evaluate_matrices);
  module.def("matrix_parts", matrix_parts);
  module.def("hessian", hessian, py::arg(), py::arg(), py::arg(), py::arg("wanted") = ~0u);
  module.def("chain_rule", chain_rule);
  module.def("should_recompute", should_recompute);
  module.def("recompute_gradients", recompute_gradients);
  module.def("is_valid", is_valid);
}
