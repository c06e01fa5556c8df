// A backend is a shared library that holds every op for one instruction set or device. Each is loaded
// on its own, so code built for one instruction set can never be linked into another's.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "core/job.h"

namespace ts {

struct Signature {
  int counts, reals;  // the counts come first
  unsigned shared;    // a bit for each argument that the op's shared terms read
};

// A letter of Part for each input and output of a row op.
struct Parts {
  std::string_view inputs, outputs;
  unsigned required;  // a bit for each output that is written whether it is wanted or not
  unsigned optional;  // a bit for each input, other than a scalar, that may be left out
};

class Backend {
 public:
  virtual Signature signature(std::string_view op) const = 0;
  virtual Parts parts(std::string_view row_op) const = 0;
  virtual bool is_simd() const = 0;  // only such a backend takes a job's found_invalid
  // Whether a job of this op may have one more input, which multiplies its partials.
  virtual bool takes_weights(std::string_view) const { return false; }
  virtual size_t workspace_bytes(const Job& job) const = 0;
  virtual void run(const Job& job) const = 0;

 protected:
  ~Backend() = default;
};

// A backend's ops by name. Each family adds its own when the library is loaded.
template <class Entry>
std::map<std::string_view, Entry>& op_table() {
  static std::map<std::string_view, Entry> table;
  return table;
}

template <class Entry>
const Entry& find_op(std::string_view name) {
  const auto found = op_table<Entry>().find(name);
  if (found == op_table<Entry>().end()) throw std::invalid_argument("unknown op " + std::string(name));
  return found->second;
}

}  // namespace ts

// The one symbol that a backend exports.
extern "C" __attribute__((visibility("default"))) const ts::Backend* torchstan_backend();
