// Loads backends, and keeps the ones in use.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "core/backend.h"
#include "python/tensor.h"

namespace ts::python {

inline const Backend* load_backend(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "torchstan_backend") : nullptr;
  if (!entry) throw py::import_error(dlerror());
  return reinterpret_cast<decltype(&torchstan_backend)>(entry)();
}

inline const Backend* cpu_backend = nullptr;

// The backend for a device, where none means the CPU. CUDA's is loaded when it is first needed.
inline const Backend& backend_for(const py::object& device) {
  if (!device) {
    if (!cpu_backend) throw py::import_error("no CPU backend is loaded");
    return *cpu_backend;
  }
  if (device.attr("type").cast<std::string>() != "cuda") {
    throw py::value_error("torchstan runs on the CPU and on CUDA, but got a tensor on " +
                          std::string(py::str(device)));
  }
  static const Backend* cuda_backend = nullptr;
  if (!cuda_backend) {
    cuda_backend =
        load_backend(py::module_::import("torchstan.backends").attr("cuda_library")().cast<std::string>());
  }
  return *cuda_backend;
}

// The x86 instruction sets that this processor and its operating system can run, the widest first.
inline std::vector<std::string> supported_x86_sets() {
  std::vector<std::string> names;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    names.push_back("avx512");
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) names.push_back("avx2");
#endif
  return names;
}

}  // namespace ts::python
