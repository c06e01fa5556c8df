// torchstan._C: runs an op, by name, on tensors and Python numbers. It knows nothing of autograd.
// torchstan/_C.pyi documents each function.
#include <pybind11/stl.h>

#include "python/dirichlet_multinomial.h"
#include "python/distances.h"
#include "python/elementwise.h"
#include "python/matrices.h"

namespace ts::python {
namespace {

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
  module.def("evaluate_directly", evaluate_directly);
  module.def("evaluate_dirichlet_multinomial", evaluate_dirichlet_multinomial);
  module.def("evaluate_distances", evaluate_distances);
  module.def("count_totals", count_totals);
  module.def("evaluate_matrices", evaluate_matrices);
  module.def("matrix_parts", matrix_parts);
  module.def("hessian", hessian, py::arg(), py::arg(), py::arg(), py::arg("wanted") = ~0u,
             py::arg("columns") = ~0u);
  module.def("hessian_product", hessian_product);
  module.def("weighted_sum", weighted_sum);
  module.def("chain_rule", chain_rule);
  module.def("gradients_directly", gradients_directly);
  module.def("recompute_gradients", recompute_gradients);
  module.def("is_valid", is_valid);
}
