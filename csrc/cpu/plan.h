// How a job is to be run: its tiles, the chunks that they are dealt into, and room for each chunk's sums.
#pragma once

#include "cpu/design_tile.h"
#include "cpu/sums.h"

namespace ts::cpu {

struct Plan {
  // An output that is summed. It takes `width` elements at each offset: a regression's columns, or 1.
  struct Sum {
    const Operand* output = nullptr;
    const Layout* layout = nullptr;
    int64_t width = 1;
    std::vector<Totals> chunks;
  };

  const Job& job;
  const Kernels& kernels;
  Tiling tiling;
  Layout input_layouts[kMaxInputs], output_layouts[kMaxOutputs + 1];
  Sum sums[kMaxOutputs + 1];  // by output, then a regression's gradient; without one if not summed
  int chunks;
  int term_slots =
      1;  // more than 1 where the shared terms repeat from row to row: one for each tile of a row
  int tabulated_input = -1;  // the count that alone varies, if the results are to come from a table
  bool tabulates_count_terms = false;

  static constexpr int kBetaGradient = kMaxOutputs;

  Plan(const Job& job, const Kernels& kernels, int tile_size)
      : job(job), kernels(kernels), tiling(job, tile_size, job.regression ? job.rank - 1 : 0) {
    for (int i = 0; i < job.input_count; ++i) input_layouts[i] = tiling.layout(job.inputs[i]);
    for (int k = 0; k < job.output_count; ++k) {
      if (job.outputs[k].data) output_layouts[k] = tiling.layout(job.outputs[k]);
      if (job.is_summed(job.outputs[k])) sums[k] = {&job.outputs[k], &output_layouts[k], 1, {}};
    }
    if (job.regression && job.regression->pulled_output >= 0) {
      sums[kBetaGradient] = {
          &job.regression->beta_gradient, &output_layouts[kBetaGradient], job.regression->columns, {}};
    }
    choose_order();
    choose_tables();
    // Fewer chunks where each would need a copy of a large output.
    chunks =
        int(std::clamp<int64_t>(work() / kChunkElements, 1, std::min<int64_t>(kMaxChunks, tiling.count())));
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
  static constexpr int64_t kChunkElements = 4096, kMaxChunks = 256, kCachedTiles = 64;

  int64_t work() const { return job.elements() * (job.regression ? 1 + job.regression->columns / 32 : 1); }
  int64_t size_of(const Sum& sum) const { return job.elements_of(*sum.output) * sum.width; }

  // Row-major order is kindest to memory. It is left only to keep something in cache that would not fit
  // otherwise: a regression's rows, the op's shared terms, or the totals of a large summed output.
  void choose_order() {
    const uint32_t across = tiling.dims_across_rows();
    if (job.regression) return tiling.move_first_along(across);
    const uint32_t varying = job.varying_dims(kernels.signature.shared);
    if (varying && (across & ~varying)) {  // the terms repeat across rows
      if ((across & varying) || tiling.tiles_in_row() > kCachedTiles)
        return tiling.move_first_along(~varying);
      term_slots = int(tiling.tiles_in_row());
      return;
    }
    uint32_t summed = 0;
    int64_t largest = kCachedTiles * kTileSize<float>;
    for (const Sum& sum : sums) {
      if (sum.output && size_of(sum) > largest)
        largest = size_of(sum), summed = ~job.varying_dims(*sum.output);
    }
    tiling.move_first_along(summed);
  }

  void choose_tables() {
    if (job.elements() < 8 * kTabulatedCounts || kernels.signature.reals == 0) return;
    for (int i = 0; i < kernels.signature.counts && !job.regression; ++i) {
      if (!job.varying_dims(~(1u << i))) tabulated_input = i;
    }
    tabulates_count_terms = kernels.has_count_terms && !job.varying_dims(kernels.signature.shared);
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
