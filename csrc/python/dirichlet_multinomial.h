// Runs the steps in ops/dirichlet_multinomial.h.
#pragma once

#include <functional>
#include <numeric>

#include "python/launcher.h"

namespace ts::python {

// Arrays of one double for each row of some shapes, in a single allocation.
inline std::vector<View> row_scratch(std::vector<Shape> shapes, const py::object& device) {
  double elements = 0;
  for (Shape& shape : shapes) {
    shape.back() = 1;
    elements += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
  }
  if (elements > 0x1p53) throw py::value_error("the broadcast shape has too many rows");
  std::vector<View> arrays(shapes.size(), View(Shape(1, int64_t(elements)), DType::kFloat64, device));
  int64_t used = 0;
  for (size_t i = 0; i < shapes.size(); ++i) {
    View& array = arrays[i];
    array.data = static_cast<double*>(array.data) + used;
    array.shape = array.strides = shapes[i];
    int64_t size = 1;
    for (size_t dim = shapes[i].size(); dim-- > 0; size *= shapes[i][dim]) array.strides[dim] = size;
    used += size;
  }
  return arrays;
}

// All steps but the last, each as a job of its own. The outputs are the row's term, the sum of its
// categories' terms, and the partials.
inline void run_in_turn(const View& ns, const View& alpha, const Shape& cells,
                        const std::vector<View>& outputs, bool single) {
  const std::vector<View> scratch = row_scratch({ns.shape, alpha.shape, alpha.shape, cells}, alpha.device);
  const View &trials = scratch[0], &shapes = scratch[1], &minor = scratch[2], &common = scratch[3];
  // Sums are in double anyway, so floats need no widening.
  const auto is_float = [](const View& view) { return view.dtype == DType::kFloat32; };
  View no_limit;
  no_limit.constant = INFINITY;
  Launcher("dirichlet_multinomial_count", {ns}).run({trials}, {}, is_float(ns));
  Launcher("dirichlet_multinomial_shape", {alpha, no_limit}).run({shapes, {}, {}}, {}, is_float(alpha));
  Launcher("dirichlet_multinomial_shape", {alpha, shapes}).run({minor, {}, {}}, {}, is_float(alpha));
  Launcher("dirichlet_multinomial_row", {trials, shapes}).run({outputs[0], common}, {}, false);
  Launcher("dirichlet_multinomial_category", {ns, trials, alpha, shapes, minor, common})
      .run({outputs[1], outputs[2], {}, {}, {}}, {}, single);
}

// A tensor's rows along one dimension, if they are evenly spaced in the broadcast shape.
inline std::optional<View> as_rows(View view, const Shape& cells) {
  int64_t rows = 1, step = 0;
  for (size_t dim = cells.size() - 1; dim-- > 0; rows *= cells[dim]) {
    if (cells[dim] == 1) continue;
    const int64_t stride =
        view.shape.aligned(dim, cells.size()) == 1 ? 0 : view.strides.aligned(dim, cells.size());
    if (rows == 1) step = stride;
    if (stride != step * rows) return std::nullopt;
  }
  view.shape = Shape(1, rows), view.strides = Shape(1, step);
  return view;
}

// All steps but the last by cpu/categories.h, if the rows are many, short and evenly spaced.
inline bool run_abreast(const View& ns, const View& alpha, const Shape& cells,
                        const std::vector<View>& outputs, bool single) {
  constexpr int64_t kFewestRows = 64, kLongestRow = 48;
  if (alpha.device || !backend_for({}).is_simd() || cells.back() > kLongestRow || cells.has_no_elements())
    return false;
  std::vector<View> rows;
  for (const View* view : {&ns, &alpha, &outputs[0], &outputs[1], &outputs[2]}) {
    std::optional<View> own = as_rows(*view, cells);
    if (!own || own->shape[0] < kFewestRows) return false;
    rows.push_back(std::move(*own));
  }
  const Matrices matrices{
      cells.back(), {{1, cells.back(), 0, ns.strides.back()}, {1, cells.back(), 0, alpha.strides.back()}}};
  Launcher("categories", {rows[0], rows[1]}, std::nullopt, &matrices)
      .run({rows[2], rows[3], rows[4]}, {}, single);
  return true;
}

// The log mass or its total, and if wanted its partials in alpha.
inline std::vector<View> dirichlet_multinomial(const View& ns, const View& alpha, bool wants_alpha,
                                               DType result, DType working, bool total) {
  if (ns.shape.empty() || alpha.shape.empty() || ns.shape.back() != alpha.shape.back() ||
      ns.shape.back() == 0) {
    throw py::value_error("ns and alpha do not match");
  }
  const Shape cells = ns.shape.broadcast_with(alpha.shape);
  const py::object& device = alpha.device;
  if (!ns.device != !device) throw py::value_error("the arguments are on different devices");
  const std::vector<View> terms = row_scratch({cells, cells}, device);
  const View &row = terms[0], &categories = terms[1];
  std::vector<View> results{View(total ? Shape() : row.first_column(false).shape, result, device),
                            wants_alpha ? View(total ? alpha.shape : cells, working, device) : View()};
  const std::vector<View> outputs{row, categories, results[1]};
  const bool single = working == DType::kFloat32;
  if (!run_abreast(ns, alpha, cells, outputs, single)) run_in_turn(ns, alpha, cells, outputs, single);
  Launcher("dirichlet_multinomial_mass", {row.first_column(false), categories.first_column(false)})
      .run({results[0]}, {}, false);
  return results;
}

}  // namespace ts::python
