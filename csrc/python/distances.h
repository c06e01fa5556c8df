// Runs cpu/distances.h on y and mu of shape (..., K), and L of shape (..., K, K).
#pragma once

#include "python/matrices.h"

namespace ts::python {

// Given those three, returns the units, the squared distances and the log determinants. Given also the
// gradients in the last two, it returns those in y - mu if wanted, in mu summed to L's batch, and in L.
inline std::vector<View> distances(const std::vector<View>& inputs, bool wants_difference) {
  const bool is_reverse = inputs.size() == 5;
  if (!is_reverse && inputs.size() != 3) throw py::type_error("wrong number of arguments");
  const View& factor = inputs[2];
  const DType dtype = factor.dtype;
  if (factor.shape.empty() || factor.shape.back() == 0 || dtype > DType::kFloat32)
    throw py::value_error("L must be a float32 or float64 matrix");
  Matrices matrices{factor.shape.back(), {}};
  std::vector<View> batches;
  batches.reserve(inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    const char part = "vvmss"[k];
    if (inputs[k].device || !inputs[k].tensor)
      throw py::value_error("the arguments must be tensors on the CPU");
    matrices.extents[k] = extent_of(inputs[k], part, matrices.size);
    batches.push_back(batch_of(inputs[k], shape_of_part(part, matrices.size).size()));
  }
  const Shape vector(1, matrices.size), groups = batches[2].shape;
  const Launcher launcher("distances", std::move(batches), std::nullopt, &matrices);
  if (!launcher.is_simd()) throw py::value_error("this backend has no distances");
  std::vector<View> outputs;
  if (is_reverse) {
    outputs = {wants_difference ? batch_of(launcher.allocate_each(vector, dtype), 1) : View(),
               batch_of(View(batch_of(factor, 1).shape, dtype, {}), 1),
               batch_of(View(factor.shape, dtype, {}), 2)};
  } else {
    outputs = {launcher.allocate_each(Shape(), DType::kFloat64), launcher.allocate_each(Shape(), dtype),
               View(groups, dtype, {})};
  }
  launcher.run(outputs, {}, dtype == DType::kFloat32);
  return outputs;
}

}  // namespace ts::python
