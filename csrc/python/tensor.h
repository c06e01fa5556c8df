// Tensors, seen through torch's Python interface alone: one binary then serves several versions of torch.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "core/job.h"
#include "python/shape.h"

namespace ts::python {

namespace py = pybind11;

inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// The parts of torch that are used on every call, looked up once and kept until the process ends.
struct Torch {
  py::module_ module = py::module_::import("torch");
  py::object tensor_type = module.attr("Tensor"), parameter_type = module.attr("nn").attr("Parameter");
  py::object empty = module.attr("empty"), get_num_threads = module.attr("get_num_threads"),
             is_grad_enabled = module.attr("is_grad_enabled");
  // What Inductor's code allocates with, in a quarter of torch.empty's time. It is private.
  py::object empty_on_cpu = module.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu");
  py::object empty_keywords = py::make_tuple(name("dtype"), name("device"));
  py::object data_ptr = name("data_ptr"), device = name("device"), dtype = name("dtype"),
             is_cpu = name("is_cpu"), is_neg = name("is_neg"), requires_grad = name("requires_grad"),
             shape = name("shape"), stride = name("stride"), storage_offset = name("storage_offset"),
             untyped_storage = name("untyped_storage"), nbytes = name("nbytes");
  std::vector<std::pair<py::object, DType>> dtypes;

  Torch() {
    const std::pair<const char*, DType> known[] = {
        {"float32", DType::kFloat32}, {"float64", DType::kFloat64},   {"int64", DType::kInt64},
        {"float16", DType::kFloat16}, {"bfloat16", DType::kBFloat16}, {"int32", DType::kInt32},
        {"int16", DType::kInt16},     {"int8", DType::kInt8},         {"uint64", DType::kUInt64},
        {"uint32", DType::kUInt32},   {"uint16", DType::kUInt16},     {"uint8", DType::kUInt8},
        {"bool", DType::kUInt8}};
    for (const auto& [attribute, type] : known) dtypes.emplace_back(module.attr(attribute), type);
  }

  std::optional<DType> find_dtype(py::handle object) const {
    for (const auto& [candidate, type] : dtypes) {
      if (candidate.is(object)) return type;
    }
    return std::nullopt;
  }

  DType read_dtype(py::handle object) const {
    if (const auto type = find_dtype(object)) return *type;
    throw py::type_error("unsupported dtype " + std::string(py::str(object)));
  }

  py::handle dtype_object(DType type) const {
    return std::find_if(dtypes.begin(), dtypes.end(), [&](const auto& entry) { return entry.second == type; })
        ->first;
  }

  static py::object name(const char* text) { return owned(PyUnicode_InternFromString(text)); }
};

inline const Torch& torch() {
  static const Torch* const instance = new Torch;
  return *instance;
}

inline py::object attribute(py::handle object, py::handle name) {
  return owned(PyObject_GetAttr(object.ptr(), name.ptr()));
}
inline py::object call(py::handle object, py::handle name) {
  return owned(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}
inline bool is_number(py::handle object) { return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()); }

inline Shape read_integers(const py::object& tuple) {
  Shape values(py::len(tuple));
  for (size_t i = 0; i < values.size(); ++i) values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), i));
  if (PyErr_Occurred()) throw py::error_already_set();
  return values;
}

inline py::tuple tuple_of(const Shape& values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) tuple[i] = py::int_(values[i]);
  return tuple;
}

struct Memory {
  void* data;
  DType dtype;
};

// A tensor's memory, or a constant.
struct View {
  py::object tensor, device;  // neither for a constant; no device on the CPU
  void* data = nullptr;
  DType dtype = DType::kFloat64;
  double constant = 0;
  Shape shape, strides;

  View() {}

  explicit View(py::handle object) {
    if (is_number(object)) {
      constant = PyFloat_AsDouble(object.ptr());
      if (PyErr_Occurred()) throw py::error_already_set();
      return;
    }
    const DType type = torch().read_dtype(attribute(object, torch().dtype));
    *this = View(object, {PyLong_AsVoidPtr(call(object, torch().data_ptr).ptr()), type});
    if (!data && !shape.has_no_elements()) throw py::value_error(kNoMemory);
  }

  View(py::handle object, Memory memory)
      : tensor(py::reinterpret_borrow<py::object>(object)), data(memory.data), dtype(memory.dtype) {
    const Torch& t = torch();
    if (attribute(tensor, t.is_cpu).ptr() != Py_True) device = attribute(tensor, t.device);
    shape = read_integers(attribute(tensor, t.shape));
    if (!shape.empty()) strides = read_integers(call(tensor, t.stride));
  }

  // A new contiguous tensor.
  View(const Shape& sizes, DType type, const py::object& on_device)
      : device(on_device), dtype(type), shape(sizes), strides(sizes.size()) {
    const Torch& t = torch();
    int64_t elements = 1;
    for (size_t dim = shape.size(); dim-- > 0;) {
      strides[dim] = elements;
      if (__builtin_mul_overflow(elements, std::max<int64_t>(shape[dim], 1), &elements))
        throw py::value_error("a result would have more than 2^63 elements");
    }
    const py::tuple size = tuple_of(shape);
    if (device) {
      PyObject* arguments[] = {size.ptr(), t.dtype_object(dtype).ptr(), device.ptr()};
      tensor = owned(PyObject_Vectorcall(t.empty.ptr(), arguments, 1, t.empty_keywords.ptr()));
    } else {
      tensor = t.empty_on_cpu(size, tuple_of(strides), t.dtype_object(dtype));
    }
    data = PyLong_AsVoidPtr(call(tensor, t.data_ptr).ptr());
    if (data && !device) ask_for_huge_pages(uintptr_t(elements) * element_size(dtype));
  }

  // For tensors from users, whose storage may have been freed or cut short, as sharded training does.
  View&& within_storage() && {
    if (!data || shape.has_no_elements()) return std::move(*this);
    const Torch& t = torch();
    int64_t last = PyLong_AsLongLong(call(tensor, t.storage_offset).ptr());
    for (size_t dim = 0; dim < shape.size(); ++dim) last += (shape[dim] - 1) * strides[dim];
    if (last >=
        PyLong_AsLongLong(call(call(tensor, t.untyped_storage), t.nbytes).ptr()) / element_size(dtype)) {
      throw py::value_error(kNoMemory);
    }
    return std::move(*this);
  }

  // The elements at index 0 of the last dimension, with or without that dimension.
  View first_column(bool keep_dim) const {
    View column = *this;
    column.shape.back() = 1;
    if (!keep_dim) column.shape.pop_back(), column.strides.pop_back();
    return column;
  }

 private:
  static constexpr const char* kNoMemory = "a tensor has no memory behind some of its elements";

  // Faulting in fresh memory 4 kB at a time takes longer than any kernel does to fill it.
  void ask_for_huge_pages([[maybe_unused]] uintptr_t bytes) const {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHugePage = 2 << 20;
    const uintptr_t address = reinterpret_cast<uintptr_t>(data);
    const uintptr_t begin = (address + kHugePage - 1) & ~(kHugePage - 1),
                    end = (address + bytes) & ~(kHugePage - 1);
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  }
};

}  // namespace ts::python
