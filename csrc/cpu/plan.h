// How a job is to be run: its tiles, the chunks that they are dealt into, and room for each chunk's sums.
#pragma once

#include "cpu/design_tile.h"
#include "cpu/sums.h"

namespace ts::cpu {

struct Plan {
  // An output that is summed. It takes `width` elements at each offset: a regression's columns, or 1.
  struct Sum {
    const Operand* output;
    const Layout* layout;
    int64_t width;
    std::vector<Totals> chunks;
  };

  const Job& job;
  const Kernels& kernels;
  const Tiling tiling;
  Layout input_layouts[kMaxInputs], output_layouts[kMaxOutputs + 1];
  Sum sums[kMaxOutputs + 1] = {};  // by output, then a regression's gradient; without one if not summed
  int chunks;

  static constexpr int kBetaGradient = kMaxOutputs;

  Plan(const Job& job, const Kernels& kernels, int tile_size)
      : job(job), kernels(kernels), tiling(job, tile_size, job.regression ? job.rank - 1 : 0, inner_dims()) {
    for (int i = 0; i < job.input_count; ++i) input_layouts[i] = tiling.layout(job.inputs[i]);
    for (int k = 0; k < job.output_count; ++k) {
      if (job.outputs[k].data) output_layouts[k] = tiling.layout(job.outputs[k]);
      if (job.is_summed(job.outputs[k])) sums[k] = {&job.outputs[k], &output_layouts[k], 1, {}};
    }
    if (job.regression && job.regression->pulled_output >= 0) {
      sums[kBetaGradient] = {&job.regression->beta_gradient, &output_layouts[kBetaGradient], job.regression->columns, {}};
    }
    // Fewer chunks where each would need a copy of a large output.
    chunks = int(std::clamp<int64_t>(work() / kChunkElements, 1, std::min<int64_t>(kMaxChunks, tiling.count())));
    while (!place_sums()) chunks /= 2;
    for (Sum& sum : sums) {
      for (Totals& totals : sum.chunks) totals.clear();
    }
  }

  int64_t first_tile(int chunk) const {
    return tiling.count() / chunks * chunk + std::min<int64_t>(chunk, tiling.count() % chunks);
  }

  void write_sums() {
    for (Sum& sum : sums) {
      if (sum.output) write_totals(sum.chunks, *sum.output, size_of(sum));
    }
  }

 private:
  static constexpr int64_t kChunkElements = 4096, kMaxChunks = 256;

  int64_t work() const { return job.elements() * (job.regression ? 1 + job.regression->columns / 32 : 1); }
  int64_t size_of(const Sum& sum) const { return job.elements_of(*sum.output) * sum.width; }

  // The dimensions along which the most valuable thing stays in cache: a regression's rows, the op's shared
  // terms, or the totals of the largest summed output.
  uint32_t inner_dims() const {
    uint32_t shared = 0, summed = 0, every = (1u << job.rank) - 1;
    if (job.regression) return every >> 1;
    const Operand* largest = nullptr;
    for (int k = 0; k < job.output_count; ++k) {
      const Operand& output = job.outputs[k];
      if (job.is_summed(output) && (!largest || job.elements_of(output) > job.elements_of(*largest))) largest = &output;
    }
    for (int dim = 0; dim < job.rank; ++dim) {
      shared |= uint32_t(job.are_broadcast(kernels.signature.shared, dim)) << dim;
      summed |= uint32_t(largest && !largest->strides[dim]) << dim;
    }
    return shared != 0 && shared != every ? shared : summed;
  }

  // Finds the range of each summed output that each chunk adds to. Returns whether they are small enough.
  bool place_sums() {
    int64_t spare = job.elements() / 16 + kChunkElements;
    for (Sum& sum : sums) {
      if (!sum.output) continue;
      const int64_t size = size_of(sum);
      sum.chunks.assign(chunks, {0, size, {}});
      if (chunks == 1 || size == sum.width) continue;
      spare += size;
      for (int chunk = 0; chunk < chunks; ++chunk) {
        Totals& totals = sum.chunks[chunk] = {size, 0, {}};
        for (int64_t index = first_tile(chunk), end = first_tile(chunk + 1); index < end; ++index) {
          const Tile tile = tiling[index];
          const int64_t offset = tiling.offset(*sum.output, tile);
          totals.begin = std::min(totals.begin, offset);
          totals.end = std::max(totals.end, offset + sum.layout->offset(tile.length - 1) + sum.width);
        }
        spare -= totals.end - totals.begin;
      }
    }
    return spare >= 0;
  }
};

}  // namespace ts::cpu
