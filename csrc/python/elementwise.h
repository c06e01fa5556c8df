// The calls that run an elementwise op: its value and partials, its Hessian, and the chain rule.
#pragma once

#include "python/arguments.h"
#include "python/launcher.h"
#include "python/recompute.h"

namespace ts::python {

// The value, and a partial or nothing for each real argument.
inline std::vector<View> allocate_results(const Launcher& launcher, unsigned wanted, DType result,
                                          bool total) {
  const auto [counts, reals, shared] = launcher.signature();
  std::vector<View> outputs(1 + reals);
  outputs[0] = launcher.allocate(total ? Shape() : launcher.shape(), result);
  for (int i = 0; i < reals; ++i) {
    if (!((wanted >> i) & 1)) continue;
    outputs[1 + i] =
        launcher.allocate(total ? launcher.input(counts + i).shape : launcher.shape(), working_dtype(result));
  }
  return outputs;
}

inline std::optional<Design> design_of(const py::object& x_and_beta, int added_to_input) {
  if (x_and_beta.is_none()) return std::nullopt;
  const py::tuple pair(x_and_beta);
  return Design{View(pair[0]).within_storage(), View(pair[1]).within_storage(), added_to_input, -1, {}};
}

inline py::list evaluate(std::string_view op, const py::sequence& arguments, unsigned wanted,
                         py::handle dtype, bool total, const py::object& design, bool wants_beta) {
  constexpr int kPredictor = 1;  // a regression adds to the argument after the outcome
  Launcher launcher(op, views_of(arguments), design_of(design, kPredictor));
  const DType result = floating_dtype(dtype), working = working_dtype(result);
  const std::vector<View> outputs = allocate_results(launcher, wanted, result, total);
  py::list tensors = tensors_of(outputs);
  if (wants_beta && !design.is_none())
    tensors.append(launcher.pull_back(1 + kPredictor - launcher.signature().counts, working));
  launcher.run(outputs, {}, working == DType::kFloat32);
  return tensors;
}

// The dtype of all the real arguments that are tensors, if that is one working dtype.
inline std::optional<DType> common_dtype(const Launcher& launcher) {
  const auto [counts, reals, shared] = launcher.signature();
  std::optional<DType> common;
  for (int i = counts; i < counts + reals; ++i) {
    const View& input = launcher.input(i);
    if (!input.tensor) continue;
    if (input.dtype != common.value_or(working_dtype(input.dtype))) return std::nullopt;
    common = input.dtype;
  }
  return common;
}

// All of a direct call but its node in the graph, with one look at each argument.
inline py::object evaluate_directly(std::string_view op, const py::tuple& arguments, bool total,
                                    py::handle dtype) {
  auto views = plain_views_of(arguments);
  if (!views) return py::none();
  const Launcher launcher(op, std::move(*views));
  const std::optional<DType> result = dtype.is_none() ? common_dtype(launcher) : floating_dtype(dtype);
  if (!result) return py::none();
  const DType working = working_dtype(*result);
  unsigned wanted = requiring_grad(arguments);
  if (wanted && owned(PyObject_CallNoArgs(torch().is_grad_enabled.ptr())).ptr() != Py_True) wanted = 0;
  unsigned kept = wanted >> launcher.signature().counts;
  if (kept && !total && launcher.takes_weights() && recomputing_moves_less(launcher, kept, working)) kept = 0;

  const std::vector<View> outputs = allocate_results(launcher, kept, *result, total);
  launcher.run(outputs, {}, working == DType::kFloat32);
  if (!wanted) return outputs[0].tensor;

  size_t next = arguments.size();
  py::tuple saved(next + __builtin_popcount(kept));
  py::dict numbers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const py::object& tensor = launcher.input(int(i)).tensor;
    saved[i] = tensor ? tensor : py::none();
    if (!tensor) numbers[py::int_(i)] = arguments[i];
  }
  for (size_t k = 1; k < outputs.size(); ++k) {
    if (outputs[k].tensor) saved[next++] = outputs[k].tensor;
  }
  return py::make_tuple(outputs[0].tensor, saved, numbers, wanted, torch().dtype_object(*result));
}

inline py::list hessian(std::string_view op, const py::sequence& arguments, py::handle dtype, unsigned wanted,
                        unsigned columns) {
  const Launcher launcher(op, views_of(arguments));
  const int reals = launcher.signature().reals;
  if (reals == 0) throw py::value_error("the op has no real argument");
  std::vector<View> triangle(reals * (reals + 1) / 2);
  for (int j = 0; j < reals; ++j) {
    if (!(((wanted & columns) >> j) & 1)) continue;
    std::vector<View> column(reals);
    for (int i = j; i < reals; ++i) {
      if (!((wanted >> i) & 1)) continue;
      column[i] = triangle[i * (i + 1) / 2 + j] = launcher.allocate(launcher.shape(), floating_dtype(dtype));
    }
    Request request{2};
    request.column = j;
    launcher.run(column, request, false);
  }
  return tensors_of(triangle);
}

// w0 f0 + w1 f1 + ..., where the terms are the weights and factors in turn.
inline View sum_of_products(const std::vector<View>& terms, DType dtype) {
  constexpr size_t kAtOnce = 6;  // what the op takes after the running total
  const auto is_float = [](const View& term) { return term.dtype == DType::kFloat32; };
  const bool single = dtype == DType::kFloat32 && std::all_of(terms.begin(), terms.end(), is_float);
  View total;
  for (size_t first = 0; first < terms.size(); first += kAtOnce) {
    std::vector<View> inputs(1 + kAtOnce);
    inputs[0] = total;
    std::copy_n(&terms[first], std::min(kAtOnce, terms.size() - first), &inputs[1]);
    const Launcher launcher("weighted_sum", std::move(inputs));
    total = launcher.allocate(launcher.shape(), dtype);
    launcher.run({total}, {}, single);
  }
  return total;
}

inline py::object weighted_sum(const py::tuple& terms, py::handle dtype) {
  const DType type = floating_dtype(dtype);
  const auto views = plain_views_of(terms);
  const auto is_alike = [&](const View& view) { return view.dtype == type; };
  if (!views || views->empty() || !std::all_of(views->begin(), views->end(), is_alike)) return py::none();
  return sum_of_products(*views, type).tensor;
}

inline py::list hessian_product(const py::sequence& lower, const py::sequence& directions, py::handle dtype) {
  const std::vector<View> entries = views_of(lower), along = views_of(directions);
  if (entries.size() != along.size() * (along.size() + 1) / 2)
    throw py::value_error("the directions do not match the Hessian");
  py::list products;
  for (size_t i = 0; i < along.size(); ++i) {
    std::vector<View> terms;
    for (size_t j = 0; j < along.size(); ++j) {
      const auto [column, row] = std::minmax(i, j);
      if (along[j].tensor) terms.insert(terms.end(), {along[j], entries[row * (row + 1) / 2 + column]});
    }
    if (terms.empty()) throw py::value_error("there is no direction");
    products.append(sum_of_products(terms, floating_dtype(dtype)).tensor);
  }
  return products;
}

inline bool is_all_ones(const View& view) {
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    if (view.shape[dim] != 1 && view.strides[dim] != 0) return false;
  }
  return view.data && !view.device && Operand{view.data, view.dtype, 0, {}}.load<double>(0, false) == 1;
}

// `incoming * partial`, summed to the shape of `like` if that is a tensor. A design pulls the product back
// too.
inline void append_gradient(const View& incoming, py::handle partial, py::handle like, bool may_overwrite,
                            std::optional<Design> design, py::list& gradients) {
  const Torch& t = torch();
  const bool is_wanted = !like.is_none(), pulls_back = bool(design);
  const py::object shape = is_wanted ? attribute(like, t.shape) : py::object();
  const py::object dtype = is_wanted ? attribute(like, t.dtype) : py::object();
  const bool reuses = may_overwrite && is_wanted && dtype.is(attribute(partial, t.dtype)) &&
                      shape.equal(attribute(partial, t.shape));
  if (reuses && !pulls_back && is_all_ones(incoming)) return gradients.append(partial);

  Launcher launcher("chain_rule", {incoming, View(partial)}, std::move(design));
  const View& factor = launcher.input(1);
  std::vector<View> outputs(1);
  if (is_wanted) outputs[0] = reuses ? factor : launcher.allocate(read_integers(shape), t.read_dtype(dtype));
  gradients.append(is_wanted ? outputs[0].tensor : py::none());
  if (pulls_back) gradients.append(launcher.pull_back(0, factor.dtype));
  launcher.run(outputs, {}, factor.dtype == DType::kFloat32);
}

inline py::list chain_rule(py::handle gradient, const py::sequence& partials, const py::sequence& arguments,
                           bool may_overwrite, const py::object& design) {
  const View incoming(gradient);
  py::list gradients;
  for (size_t i = 0; i < partials.size(); ++i) {
    append_gradient(incoming, py::object(partials[i]), py::object(arguments[i]), may_overwrite,
                    i == 0 ? design_of(design, -1) : std::nullopt, gradients);
  }
  return gradients;
}

// The backward of evaluate_directly, from what that gave to be saved.
inline py::object gradients_directly(py::handle gradient, const py::tuple& saved, unsigned wanted,
                                     bool may_overwrite) {
  const std::optional<View> incoming = plain_view_of(gradient);
  if (!incoming) return py::none();
  const size_t partials = __builtin_popcount(wanted);
  if (partials > saved.size()) throw py::value_error("there is not a partial for each wanted argument");
  py::list gradients;
  for (size_t arity = saved.size() - partials, next = arity, i = 0; i < arity; ++i) {
    if ((wanted >> i) & 1) {
      append_gradient(*incoming, py::object(saved[next++]), py::object(saved[i]), may_overwrite, {},
                      gradients);
    } else {
      gradients.append(py::none());
    }
  }
  return std::move(gradients);
}

inline py::list recompute_gradients(std::string_view op, const py::sequence& arguments, unsigned wanted,
                                    py::handle dtype, py::handle gradient) {
  return tensors_of(recompute(Launcher(op, views_of(arguments)), View(gradient), wanted,
                              working_dtype(floating_dtype(dtype))));
}

inline std::optional<bool> is_valid(std::string_view op, const py::tuple& arguments) {
  auto views = plain_views_of(arguments);
  const auto has_device = [](const View& view) { return bool(view.device); };
  if (!views || std::any_of(views->begin(), views->end(), has_device)) return std::nullopt;
  const Launcher launcher(op, std::move(*views));
  if (!launcher.is_simd()) return std::nullopt;
  std::atomic<bool> found_invalid = false;
  launcher.run({}, {}, launcher.input(0).dtype != DType::kFloat64, &found_invalid);
  return !found_invalid;
}

}  // namespace ts::python
