// Runs the steps in ops/dirichlet_multinomial.h, one after another.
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
  const std::vector<View> scratch =
      row_scratch({ns.shape, alpha.shape, alpha.shape, cells, cells, cells}, device);
  const View &trials = scratch[0], &shapes = scratch[1], &minor = scratch[2], &row = scratch[3],
             &common = scratch[4], &categories = scratch[5];
  std::vector<View> results{View(total ? Shape() : row.first_column(false).shape, result, device),
                            wants_alpha ? View(total ? alpha.shape : cells, working, device) : View()};

  // Sums are in double anyway, so floats need no widening.
  const auto is_float = [](const View& view) { return view.dtype == DType::kFloat32; };
  View no_limit;
  no_limit.constant = INFINITY;
  Launcher("dirichlet_multinomial_count", {ns}).run({trials}, {}, is_float(ns));
  Launcher("dirichlet_multinomial_shape", {alpha, no_limit}).run({shapes, {}, {}}, {}, is_float(alpha));
  Launcher("dirichlet_multinomial_shape", {alpha, shapes}).run({minor, {}, {}}, {}, is_float(alpha));
  Launcher("dirichlet_multinomial_row", {trials, shapes}).run({row, common}, {}, false);
  Launcher("dirichlet_multinomial_category", {ns, trials, alpha, shapes, minor, common})
      .run({categories, results[1], {}, {}, {}}, {}, working == DType::kFloat32);
  Launcher("dirichlet_multinomial_mass", {row.first_column(false), categories.first_column(false)})
      .run({results[0]}, {}, false);
  return results;
}

}  // namespace ts::python
