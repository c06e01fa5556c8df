// One thread's work: for each tile, load the inputs, run the kernel, redo what it deferred, and store or sum.
#pragma once

#include <optional>
#include <tuple>

#include "cpu/plan.h"
#include "cpu/result_table.h"
#include "cpu/zero_counts.h"

namespace ts::cpu {

template <class Real>
class Worker {
 public:
  explicit Worker(Plan& plan)
      : plan_(plan), job_(plan.job), buffers_(job_.request), tile_(buffers_.arguments) {
    if (plan.term_slots > 1) row_terms_.reset(new TermBuffer[plan.term_slots * plan.kernels.terms]);
    if (job_.regression) design_.emplace(job_, plan.tiling.longest());
    if (plan.tabulates_count_terms) tile_.count_table = &count_table_;
  }

  void run_chunk(int chunk) {
    for (int64_t index = plan_.first_tile(chunk), end = plan_.first_tile(chunk + 1); index < end; ++index) {
      const Tile tile = plan_.tiling[index];
      tile_.length = tile.length;
      load_inputs(tile);
      if (row_terms_) use_terms_of_slot(index % plan_.term_slots);
      if (design_) add_linear_predictor(tile);
      aim_outputs(tile);
      if constexpr (kIsSingle<Real>) {
        if (const int deferred = run(plan_.kernels.in_float, tile_)) redo_in_double(deferred);
      } else {
        run_in_double(tile_);
      }
      tile_.terms_are_current = true;
      store_outputs(tile, chunk);
    }
  }

 private:
  struct alignas(64) TermBuffer {
    char bytes[kTileBytes];
  };
  struct Loaded {
    int64_t offset = 0;
    int length = 0;
    const Real* values = nullptr;
  };

  // An input that lies where it did for the last tile is still loaded.
  void load_inputs(const Tile& tile) {
    tile_.upcoming_count = 0;
    for (int i = 0; i < job_.input_count; ++i) {
      const Operand& input = job_.inputs[i];
      const int64_t offset = plan_.tiling.offset(input, tile);
      Loaded& loaded = loaded_[i];
      if (offset != loaded.offset || tile.length > loaded.length) {
        const Layout& layout = plan_.input_layouts[i];
        loaded = {offset, tile.length, in_place<Real>(input, layout, offset, tile.length)};
        if (!loaded.values) {
          gather(input, layout, offset, tile.length, i < plan_.kernels.signature.counts, buffers_.inputs[i]);
          loaded.values = buffers_.inputs[i];
          expect_next(input, layout, offset, tile.length);
        }
        if ((plan_.kernels.signature.shared >> i) & 1) tile_.terms_are_current = false;
      }
      tile_.inputs[i] = loaded.values;
    }
  }

  // The next tile of a converted input most likely follows this one, if that is evenly and closely spaced.
  void expect_next(const Operand& input, const Layout& layout, int64_t offset, int length) {
    const int64_t step = length > 1 ? layout.offset(1) : 0, bytes = element_size(input.dtype);
    if (step <= 0 || step * bytes > 64 || layout.offset(length - 1) != (length - 1) * step) return;
    const uintptr_t next = reinterpret_cast<uintptr_t>(input.data) + (offset + length * step) * bytes;
    tile_.upcoming[tile_.upcoming_count++] = {reinterpret_cast<const char*>(next),
                                              int((step * bytes * Pack<Real>::size + 63) / 64)};
  }

  void use_terms_of_slot(int slot) {
    tile_.terms = &row_terms_[slot * plan_.kernels.terms];
    tile_.terms_are_current = (filled_slots_ >> slot) & 1;
    filled_slots_ |= uint64_t(1) << slot;
  }

  void add_linear_predictor(const Tile& tile) {
    const Regression& regression = *job_.regression;
    design_->move_to(plan_.tiling.offset(regression.x, tile), tile.length, tile_);
    if (regression.added_to_input < 0) return;
    design_->multiply(plan_.tiling.offset(regression.beta, tile), dots_);
    const Real* intercepts = tile_.inputs[regression.added_to_input];
    for (int i = 0; i < whole_packs<Real>(tile.length); ++i) predictor_[i] = intercepts[i] + dots_[i];
    tile_.inputs[regression.added_to_input] = predictor_;
  }

  void aim_outputs(const Tile& tile) {
    for (int k = 0; k < job_.output_count; ++k) {
      const Operand& output = job_.outputs[k];
      Real* direct = nullptr;
      if (output.data && !plan_.sums[k].output) {
        direct =
            in_place<Real>(output, plan_.output_layouts[k], plan_.tiling.offset(output, tile), tile.length);
      }
      tile_.outputs[k] = direct ? direct : buffers_.outputs[k];
    }
  }

  template <class T>
  int run(TileKernel<T> kernel, TileArguments<T>& tile) {
    if (plan_.tabulated_input >= 0) {
      auto& table = std::get<std::unique_ptr<ResultTable<T>>>(result_tables_);
      if (!table) table.reset(new ResultTable<T>(kernel, tile, job_.input_count, plan_.tabulated_input));
      return table->run(tile);
    }
    const bool skips_zeros = plan_.kernels.quick_at_zero && !tile.count_table;
    return skips_zeros ? run_skipping_zeros(kernel, tile, job_.input_count) : kernel(tile);
  }

  void run_in_double(TileArguments<double>& tile) {
    const int deferred = run(plan_.kernels.in_double[tile.request.order - 1], tile);
    finish_deferred(plan_.kernels, tile, deferred);
    for (int j = 0; job_.found_invalid && j < deferred; ++j) {
      if (std::isnan(tile.outputs[0][tile.deferred[j]]))
        job_.found_invalid->store(true, std::memory_order_relaxed);
    }
  }

  // Reads the deferred elements from the tensors again, unrounded, and packs them into tiles of their own.
  __attribute__((noinline)) void redo_in_double(int deferred) {
    Buffers<double> wider(job_.request);
    TileArguments<double>& tile = wider.arguments;
    for (int first = 0; first < deferred; first += kTileSize<double>) {
      const uint16_t* positions = tile_.deferred + first;
      tile.length = std::min(deferred - first, kTileSize<double>);
      for (int i = 0; i < job_.input_count; ++i) {
        gather_at(job_.inputs[i], plan_.input_layouts[i], loaded_[i].offset, positions, tile.length,
                  wider.inputs[i]);
        if (design_ && i == job_.regression->added_to_input) {
          for (int j = 0; j < tile.length; ++j) wider.inputs[i][j] += dots_[positions[j]];
        }
      }
      run_in_double(tile);
      scatter(wider, positions, tile_);
    }
  }

  void store_outputs(const Tile& tile, int chunk) {
    for (int k = 0; k < job_.output_count; ++k) {
      const Operand& output = job_.outputs[k];
      if (!output.data || tile_.outputs[k] != buffers_.outputs[k]) continue;
      const int64_t offset = plan_.tiling.offset(output, tile);
      if (plan_.sums[k].output) {
        add_tile(tile_.outputs[k], tile.length, plan_.output_layouts[k],
                 plan_.sums[k].chunks[chunk].at(offset));
      } else {
        write(output, offset, tile.length, tile_.outputs[k]);
      }
    }
    if (Plan::Sum& gradient = plan_.sums[Plan::kBetaGradient]; gradient.output) {
      design_->pull_back(tile_.outputs[job_.regression->pulled_output],
                         gradient.chunks[chunk].at(plan_.tiling.offset(*gradient.output, tile)));
    }
  }

  Plan& plan_;
  const Job& job_;
  Buffers<Real> buffers_;
  TileArguments<Real>& tile_;
  Loaded loaded_[kMaxInputs];
  std::unique_ptr<TermBuffer[]> row_terms_;
  uint64_t filled_slots_ = 0;
  CountTable<Real> count_table_;
  std::tuple<std::unique_ptr<ResultTable<float>>, std::unique_ptr<ResultTable<double>>> result_tables_;
  std::optional<DesignTile<Real>> design_;
  alignas(64) Real dots_[kTileSize<Real>], predictor_[kTileSize<Real>];
};

}  // namespace ts::cpu
