// Cuts a job into passes, and shares each among the threads. None of it depends on the op or on the GPU.
#pragma once

#include <vector>

#include "cuda/design.h"
#include "cuda/sums.h"

namespace ts::cuda {

// Hands out parts of a job's workspace. Given none, it only counts.
class Workspace {
 public:
  explicit Workspace(void* memory) : memory_(static_cast<char*>(memory)) {}

  template <class T>
  T* take(int64_t count) {
    T* const part = memory_ ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += divide_up(count * sizeof(T), kPackBytes) * kPackBytes;
    return part;
  }
  size_t used() const { return used_; }

 private:
  char* memory_;
  size_t used_ = 0;
};

// The dimensions that a pass keeps, and the outputs that it writes.
struct Split {
  uint32_t kept = 0;
  std::vector<int> outputs;
};

// A job's outputs, and after them the gradient in beta.
inline const Operand* output_of(const Job& job, int k) {
  if (k < job.output_count) return job.outputs[k].data ? &job.outputs[k] : nullptr;
  return job.regression && job.regression->pulled_output >= 0 ? &job.regression->beta_gradient : nullptr;
}

inline Sink::Kind kind_of(const Job& job, int k) {
  if (k < job.output_count && !job.is_summed(job.outputs[k])) return Sink::kWhole;
  return job.varying_dims(*output_of(job, k)) ? Sink::kGroup : Sink::kTotal;
}

// One pass for each shape that an output is summed to. The first also takes whole outputs and grand totals.
inline std::vector<Split> split(const Job& job) {
  std::vector<Split> splits;
  std::vector<int> others;
  for (int k = 0; k <= job.output_count; ++k) {
    if (!output_of(job, k)) continue;
    if (kind_of(job, k) != Sink::kGroup) {
      others.push_back(k);
      continue;
    }
    const uint32_t kept = job.varying_dims(*output_of(job, k));
    auto found =
        std::find_if(splits.begin(), splits.end(), [&](const Split& other) { return other.kept == kept; });
    if (found == splits.end()) found = splits.insert(found, {kept, {}});
    found->outputs.push_back(k);
  }
  if (others.empty()) return splits;
  if (splits.empty()) splits.emplace_back();
  splits[0].outputs.insert(splits[0].outputs.end(), others.begin(), others.end());
  return splits;
}

// The kind of kernel that a pass is planned for.
struct Style {
  int width = 1;                   // of a pack
  int64_t threads = kBusyThreads;  // how many to aim for
  bool is_marked = false;          // a quick kernel, and then a careful one
};

class PassPlan {
 public:
  PassPlan(const Job& job, const Signature& signature, const Split& split, const Style& style,
           Workspace& workspace)
      : job_(job) {
    const int inputs = signature.counts + signature.reals;
    const bool pulls = std::count(split.outputs.begin(), split.outputs.end(), job.output_count);
    arrange(split.kept, style.width);
    pass.walk.slices = count_slices(style.threads, pulls);

    pass.request = job.request, pass.request.outputs = 0;
    pass.single = job.single, pass.is_weighted = job.input_count > inputs;
    pass.shares_terms = (job.varying_dims(signature.shared) & (~split.kept | 1u << (job.rank - 1))) == 0;
    pass.scales_in_place = job.input_count == 2 && job.outputs[0].data == job.inputs[1].data &&
                           job.varying_dims(job.inputs[0]) == 0;
    while ((pass.walk.members - 1) / pass.walk.slices >> pass.mark_shift >= 32) ++pass.mark_shift;
    if (style.is_marked) pass.marks = workspace.take<uint32_t>(pass.walk.threads());

    for (int i = 0; i < job.input_count; ++i) {
      const Operand& input = job.inputs[i];
      pass.sources[i] = source(input, input.strides[job.rank - 1], style.width, i < signature.counts);
    }
    if (const Regression* regression = job.regression) {
      const int width = job.single ? kPackWidth<float> : kPackWidth<double>;
      pass.sources[inputs] = source(regression->x, regression->x_column_stride, width, false);
      pass.sources[inputs + 1] = source(regression->beta, regression->beta_column_stride, width, false);
      pass.columns_of_x = regression->columns;
    }
    for (const int k : split.outputs) add_sink(k, workspace);
    for (Source& source : pass.sources) source.leap = source.strides[job.rank - 1] * pass.walk.slices;
    pass.walk.whole_leap = pass.walk.whole_strides[job.rank - 1] * pass.walk.slices;
  }

  AnyPass pass;
  std::vector<Shares> shares;  // to be added up after the pass

 private:
  // Puts the kept dimensions first.
  void arrange(uint32_t kept, int width) {
    Walk& walk = pass.walk;
    const int last = job_.rank - 1;
    walk.width = width, walk.columns = job_.sizes[last], walk.keeps_packed_dim = (kept >> last) & 1;
    int64_t groups = 1;
    for (const bool is_kept : {true, false}) {
      for (int dim = 0; dim <= last; ++dim) {
        if (bool((kept >> dim) & 1) != is_kept) continue;
        const int64_t size = dim == last ? (walk.columns - 1) / width + 1 : job_.sizes[dim];
        if (dim == last) walk.packed_dim = walk.rank;
        (is_kept ? groups : walk.members) *= size;
        original_dims_[walk.rank] = dim, walk.sizes[walk.rank++] = size;
      }
    }
    walk.groups = groups;
  }

  // Enough to fill the GPU, and few enough that the shares take much less memory than the elements.
  int64_t count_slices(int64_t threads, bool pulls) const {
    constexpr int64_t kLeastSteps = 8;
    const Walk& walk = pass.walk;
    int64_t slices = threads / walk.groups;
    if (walk.keeps_packed_dim || pulls) slices = std::min(slices, walk.members / kLeastSteps);
    if (!walk.keeps_packed_dim) {  // up to a warp reads along each group, however many groups there are
      int64_t together = 1;
      while (together < kWarpThreads && 2 * together * kLeastSteps <= walk.members) together *= 2;
      slices = std::max(slices, together);
    }
    if (pulls) slices = std::max(slices, divide_up(walk.members, kMostPulledRows));
    return std::clamp<int64_t>(slices, 1, walk.members);
  }

  // Fills an operand's strides in the walk's order, and says whether all of its packs are aligned.
  bool lay_out(const Operand& operand, int width, int64_t unit, int64_t* strides) const {
    const int size = element_size(operand.dtype);
    uint64_t offsets = reinterpret_cast<uintptr_t>(operand.data);
    for (int dim = 0; dim < pass.walk.rank; ++dim) {
      const int64_t stride =
          operand.strides[original_dims_[dim]] * (dim == pass.walk.packed_dim ? pass.walk.width : 1);
      strides[dim] = stride * unit;
      if (pass.walk.sizes[dim] > 1) offsets |= stride * size;
    }
    return offsets % alignment_of_pack(width * size) == 0;
  }

  int direct_lanes(bool is_packed, DType dtype, int width) const {
    return is_packed && dtype == (job_.single ? DType::kFloat32 : DType::kFloat64) ? width : 0;
  }

  Source source(const Operand& input, int64_t step, int width, bool exact) const {
    Source source;
    if (!input.data) {
      source.constant = input.constant, source.single_constant = to_working<float>(input.constant, exact);
      return source;
    }
    const int size = element_size(input.dtype);
    source.data = static_cast<const char*>(input.data), source.dtype = input.dtype, source.exact = exact;
    source.step = step * size;
    source.is_packed = lay_out(input, width, size, source.strides) && (step == 1 || width == 1);
    source.direct_lanes = direct_lanes(source.is_packed, input.dtype, width);
    return source;
  }

  void add_sink(int k, Workspace& workspace) {
    const Operand& output = *output_of(job_, k);
    const bool is_pulled = k == job_.output_count;
    pass.request.outputs |= 1u << (is_pulled ? job_.regression->pulled_output : k);
    Sink& sink = pass.sinks[k] = {output.data, kind_of(job_, k), output.dtype};
    if (sink.kind == Sink::kWhole) {
      sink.is_packed = lay_out(output, pass.walk.width, 1, pass.walk.whole_strides);
      sink.direct_lanes = direct_lanes(sink.is_packed, output.dtype, pass.walk.width);
      return;
    }
    // A thread that has a sum to itself writes the output, unless that is too narrow to be added to later.
    const int64_t count = sink.kind == Sink::kGroup ? int64_t(pass.walk.slices) : pass.walk.threads();
    if (count == 1 && element_size(output.dtype) >= (job_.single ? 4 : 8)) return;
    const int64_t elements = job_.elements_of(output) * (is_pulled ? pass.columns_of_x : 1);
    shares.push_back({workspace.take<double>(elements * count), elements, count, sink});
    sink.data = shares.back().data, sink.dtype = DType::kFloat64;
  }

  const Job& job_;
  int original_dims_[kMaxRank];
};

}  // namespace ts::cuda
