// Runs cpu/distances/ on y and mu of shape (..., K), and L of shape (..., K, K).
#pragma once

#include "python/matrices.h"

namespace ts::python {

// Given those three, returns the units, the squared distances and the log determinants. Given also the
// gradients in the last two, it returns those in y - mu if wanted, in mu summed to L's batch, and in L. Given
// then a direction or a number for each of the three, it returns in double the derivatives of those
// gradients, of the squared distances and of the log determinants.
inline std::vector<View> distances(const std::vector<View>& inputs, bool wants_difference) {
  constexpr size_t kForward = 3, kReverse = 5, kTangent = 8;
  const size_t count = inputs.size();
  if (count != kForward && count != kReverse && count != kTangent)
    throw py::type_error("wrong number of arguments");
  const View& factor = inputs[2];
  if (factor.shape.empty() || factor.shape.back() == 0 || factor.dtype > DType::kFloat32)
    throw py::value_error("L must be a float32 or float64 matrix");
  const DType dtype = count == kTangent ? DType::kFloat64 : factor.dtype;
  Matrices matrices{factor.shape.back(), {}};
  std::vector<View> batches(count);
  for (size_t k = 0; k < count; ++k) {
    if (k >= kReverse && !inputs[k].tensor) continue;
    const char part = "vvmssvvm"[k];
    if (inputs[k].device || !inputs[k].tensor)
      throw py::value_error("the arguments must be tensors on the CPU");
    matrices.extents[k] = extent_of(inputs[k], part, matrices.size);
    batches[k] = batch_of(inputs[k], shape_of_part(part, matrices.size).size());
  }
  const Shape vector(1, matrices.size), groups = batches[2].shape;
  const Launcher launcher("distances", std::move(batches), std::nullopt, &matrices);
  if (!launcher.is_simd()) throw py::value_error("this backend has no distances");
  std::vector<View> outputs;
  if (count == kForward) {
    outputs = {launcher.allocate(launcher.shape(), DType::kFloat64)};
  } else {
    outputs = {wants_difference ? batch_of(launcher.allocate_each(vector, dtype), 1) : View(),
               batch_of(launcher.allocate(batch_of(factor, 1).shape, dtype), 1),
               batch_of(launcher.allocate(factor.shape, dtype), 2)};
  }
  if (count != kReverse)
    outputs.insert(outputs.end(),
                   {launcher.allocate(launcher.shape(), dtype), launcher.allocate(groups, dtype)});
  launcher.run(outputs, {}, dtype == DType::kFloat32);
  return outputs;
}

}  // namespace ts::python
