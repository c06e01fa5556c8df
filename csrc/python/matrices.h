// Runs a row op: splits each tensor into its batch and its part of one matrix, and allocates the outputs.
#pragma once

#include <string>

#include "python/launcher.h"

namespace ts::python {

// The last dimensions of a tensor that holds a part of each K x K matrix.
inline Shape shape_of_part(char part, int64_t size) {
  if (part == Part::kScalar) return Shape();
  if (part == Part::kPacked) return Shape(1, size * (size - 1) / 2);
  return Shape(part == Part::kVector ? 1 : 2, size);
}

inline View batch_of(View view, size_t own_rank) {
  for (size_t dim = 0; dim < own_rank; ++dim) view.shape.pop_back(), view.strides.pop_back();
  return view;
}

inline Extent extent_of(const View& view, char part, int64_t size) {
  const Shape own = shape_of_part(part, size);
  if (view.shape.size() < own.size() || !std::equal(own.begin(), own.end(), view.shape.end() - own.size()))
    throw py::value_error("an argument's shape does not fit the size of the matrices");
  if (own.empty()) return {};
  const int64_t across = view.strides.back();
  if (own.size() == 1) return {1, own[0], 0, across};
  const int64_t down = view.strides[view.strides.size() - 2];
  return part == Part::kDiagonal ? Extent{1, size, 0, down + across} : Extent{size, size, down, across};
}

// Returns the wanted outputs. Scalar ones have the dtype `scalars`, and the others `working`.
inline std::vector<View> run_row_op(std::string_view op, const std::vector<View>& inputs, int64_t size,
                                    unsigned wanted, DType working, DType scalars) {
  constexpr int64_t kLargestSize = 1 << 28;  // so that the bytes of a matrix can be counted
  const Parts parts = backend_for({}).parts(op);
  if (inputs.size() != parts.inputs.size()) throw py::type_error("wrong number of arguments");
  if (size < 1 || size > kLargestSize) throw py::value_error("the matrices must have from 1 to 2^28 rows");
  wanted |= parts.required;
  Matrices matrices{size, {}};
  std::vector<View> batches;
  batches.reserve(inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    const View& input = inputs[k];
    const char part = parts.inputs[k];
    if (part == Part::kScalar || (!input.tensor && (parts.optional >> k) & 1)) {
      batches.push_back(input);
      continue;
    }
    matrices.extents[k] = extent_of(input, part, size);
    // The launcher sees only the batch, and would take one matrix on the CPU for a number that joins any
    // device.
    const py::object& first = inputs[0].device;
    if (input.device ? !first || !input.device.equal(first) : first && !input.shape.empty())
      throw py::value_error("the arguments are on different devices");
    batches.push_back(batch_of(input, shape_of_part(part, size).size()));
  }

  const Launcher launcher(op, std::move(batches), std::nullopt, &matrices);
  std::vector<View> outputs(parts.outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!((wanted >> k) & 1)) continue;
    const Shape own = shape_of_part(parts.outputs[k], size);
    outputs[k] = batch_of(launcher.allocate_each(own, own.empty() ? scalars : working), own.size());
  }
  launcher.run(outputs, {}, working == DType::kFloat32);
  return outputs;
}

}  // namespace ts::python
