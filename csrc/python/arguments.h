// Python's arguments as views, and views as Python's results.
#pragma once

#include "python/tensor.h"

namespace ts::python {

inline std::vector<View> views_of(const py::sequence& arguments) {
  const py::tuple items(arguments);
  std::vector<View> views;
  views.reserve(items.size());
  for (const py::handle argument : items) views.push_back(View(argument).within_storage());
  return views;
}

inline py::list tensors_of(const std::vector<View>& views) {
  py::list tensors;
  for (const View& view : views) {
    if (view.tensor) tensors.append(view.tensor);
  }
  return tensors;
}

inline DType floating_dtype(py::handle dtype) {
  const DType type = torch().read_dtype(dtype);
  if (type > DType::kBFloat16) throw py::type_error("the result's dtype must be floating");
  return type;
}

inline DType working_dtype(DType result) { return result == DType::kFloat64 ? result : DType::kFloat32; }

// That of a plain tensor: one whose memory a kernel may read past torch's dispatcher.
inline std::optional<Memory> plain_memory(py::handle object) {
  const Torch& t = torch();
  const py::handle type = py::type::handle_of(object);
  if (!type.is(t.tensor_type) && !type.is(t.parameter_type)) return std::nullopt;
  PyObject* const address = PyObject_CallMethodNoArgs(object.ptr(), t.data_ptr.ptr());
  if (!address) {  // sparse, or a wrapper of torch.func's
    PyErr_Clear();
    return std::nullopt;
  }
  void* const data = PyLong_AsVoidPtr(owned(address).ptr());
  const std::optional<DType> dtype = t.find_dtype(attribute(object, t.dtype));
  if (!data || !dtype || call(object, t.is_neg).ptr() != Py_False) return std::nullopt;
  return Memory{data, *dtype};
}

inline std::optional<View> plain_view_of(py::handle tensor) {
  if (const auto memory = plain_memory(tensor)) return View(tensor, *memory);
  return std::nullopt;
}

// Nothing unless all are numbers or plain tensors.
inline std::optional<std::vector<View>> plain_views_of(const py::tuple& arguments) {
  std::vector<View> views;
  views.reserve(arguments.size());
  for (const py::handle argument : arguments) {
    std::optional<View> view = is_number(argument) ? View(argument) : plain_view_of(argument);
    if (!view) return std::nullopt;
    views.push_back(std::move(*view).within_storage());
  }
  return views;
}

// A bit for each of some numbers and tensors.
inline unsigned requiring_grad(const py::tuple& arguments) {
  unsigned bits = 0, bit = 1;
  for (const py::handle argument : arguments) {
    if (!is_number(argument) && attribute(argument, torch().requires_grad).ptr() == Py_True) bits |= bit;
    bit <<= 1;
  }
  return bits;
}

inline int inspect(const py::sequence& arguments) {
  const py::tuple items(arguments);
  for (const py::handle argument : items) {
    if (!is_number(argument) && !plain_memory(argument)) return -1;
  }
  return int(requiring_grad(items));
}

}  // namespace ts::python
