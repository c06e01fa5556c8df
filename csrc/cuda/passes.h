// How a job is shared among GPU threads.
//
// A pass splits the dimensions into kept and summed ones. A group is one index of the kept dimensions, and
// its members are all indices of the others. Each thread takes a slice of one group's members and adds them
// up in double; folds then add the slices. There are no atomics, so a sum is the same on every run.
#pragma once

#include <vector>

#include "core/backend.h"
#include "cuda/launch.h"

namespace ts::cuda {

struct Split {
  uint32_t kept = 0;     // dimensions
  unsigned outputs = 0;  // those that this pass writes
  int64_t groups = 1, members = 1, slices = 1;

  int64_t threads() const { return groups * slices; }
};

// One pass for each shape that an output is summed to. The first also takes whole outputs and grand totals.
inline std::vector<Split> plan_passes(const Job& job, const Signature& signature) {
  constexpr int64_t kResidentThreads = 1 << 18;
  std::vector<Split> passes;
  unsigned others = 0;
  for (int k = 0; k < job.output_count; ++k) {
    if (!job.outputs[k].data) continue;
    const uint32_t kept = job.varying_dims(job.outputs[k]);
    if (!job.is_summed(job.outputs[k]) || kept == 0) {
      others |= 1u << k;
      continue;
    }
    auto pass =
        std::find_if(passes.begin(), passes.end(), [&](const Split& split) { return split.kept == kept; });
    if (pass == passes.end()) pass = passes.insert(pass, Split{kept});
    pass->outputs |= 1u << k;
  }
  if (passes.empty()) {  // free to group by the shared arguments, whose terms a thread then computes once
    const uint32_t kept = job.varying_dims(signature.shared);
    passes.push_back({kept == job.all_dims() ? 0 : kept});
  }
  passes.front().outputs |= others;
  for (Split& split : passes) {
    for (int dim = 0; dim < job.rank; ++dim)
      ((split.kept >> dim) & 1 ? split.groups : split.members) *= job.sizes[dim];
    split.slices = std::clamp<int64_t>(kResidentThreads / split.groups, 1, split.members);
  }
  return passes;
}

inline bool is_summed_in(const Split& split, const Job& job, int output) {
  return ((split.outputs >> output) & 1) && job.is_summed(job.outputs[output]);
}

// Adds the rows of a matrix into its first `remaining`, in place, and into the output once that is 1.
struct Fold {
  double* sums;
  int64_t rows, remaining, columns;
  Operand output;

  TS_INLINE void operator()(int64_t index) const {
    double total = 0;
    for (int64_t i = index; i < rows * columns; i += remaining * columns) total += sums[i];
    if (remaining == 1) {
      output.store(index, total);
    } else {
      sums[index] = total;
    }
  }
};

inline void fold_slices(const Job& job, const Split& split, double* sums, const Operand& output) {
  constexpr int64_t kRowsPerThread = 64;
  const int64_t columns = job.elements_of(output);
  int64_t rows = split.threads() / columns;
  do {
    const int64_t remaining = (rows - 1) / kRowsPerThread + 1;
    launch(job, remaining * columns, Fold{sums, rows, remaining, columns, output});
    rows = remaining;
  } while (rows > 1);
}

struct Launchers {
  using Launcher = void (*)(const Job&, const Split&);
  Signature signature;
  Launcher in_float, in_double[2];  // order 1; by order
};

}  // namespace ts::cuda
