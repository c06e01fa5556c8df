// Gradients straight from the arguments and the incoming gradient, with no partials kept from forward.
#pragma once

#include "python/launcher.h"

namespace ts::python {

// The numbers in a tensor's memory, which an expanded one has fewer of than elements.
inline double stored_elements(const View& view) {
  double count = bool(view.tensor);
  for (size_t dim = 0; dim < view.shape.size(); ++dim) count *= view.strides[dim] ? view.shape[dim] : 1;
  return count;
}

inline double elements_in(const Shape& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

// Kept partials are written and then read. Without them the arguments are read again, once for each shape
// that a gradient is summed to. But partials that can all become the gradients are always kept: they take no
// memory of their own, a gradient of 1 does not read them at all, and the formula's arithmetic takes longer
// than the few bytes that would be saved.
inline bool recomputing_moves_less(const Launcher& launcher, unsigned wanted, DType working) {
  const int counts = launcher.signature().counts, inputs = counts + launcher.signature().reals;
  const double elements = elements_in(launcher.shape());
  double kept = 0, read_again = 0;
  bool become_gradients = true;
  std::vector<Shape> summed_shapes;
  for (int i = 0; i < inputs; ++i) {
    const View& input = launcher.input(i);
    read_again += stored_elements(input) * element_size(input.dtype);
    if (i < counts || !((wanted >> (i - counts)) & 1)) continue;
    kept += 2 * elements * element_size(working);
    const double own = elements_in(input.shape);
    become_gradients &= own == elements && input.dtype == working;
    if (own > 1 && own < elements && !std::count(summed_shapes.begin(), summed_shapes.end(), input.shape))
      summed_shapes.push_back(input.shape);
  }
  return !become_gradients && read_again * std::max<size_t>(summed_shapes.size(), 1) < kept;
}

// The outputs of the op: no value, and for each wanted real argument a gradient of its shape and dtype.
inline std::vector<View> recompute(Launcher launcher, View gradient, unsigned wanted, DType working) {
  const int counts = launcher.signature().counts, reals = launcher.signature().reals;
  std::vector<View> outputs(1 + reals);
  for (int i = 0; i < reals; ++i) {
    const View& argument = launcher.input(counts + i);
    if ((wanted >> i) & 1) outputs[1 + i] = launcher.allocate(argument.shape, argument.dtype);
  }
  launcher.weigh_by(std::move(gradient));
  launcher.run(outputs, {}, working == DType::kFloat32);
  return outputs;
}

}  // namespace ts::python
