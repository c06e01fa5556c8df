// The steps of ops/dirichlet_multinomial.h on many short rows, with a row in each SIMD lane. A row's totals
// then need no sums across a pack, and a block of rows stays in cache through all the steps.
//
// The job has one dimension. Its inputs are the counts and shapes, and its outputs the row's term, the sum of
// its categories' terms, and the partials.
#pragma once

#include <initializer_list>
#include <memory>

#include "cpu/sums.h"
#include "cpu/threads.h"

namespace ts::cpu {

template <class Real>
class CategoryBlocks {
  static constexpr int kWidth = Pack<Real>::size, kRows = kTileSize<double>;
  enum Input { kCounts, kShapes };
  enum Output { kRow, kCategories, kPartials };

 public:
  static void run(const Job& job) {
    const int64_t blocks = (job.sizes[0] + kRows - 1) / kRows, size = job.matrices->size;
    const bool sums_partials = job.is_summed(job.outputs[kPartials]);
    std::vector<Totals> sums(sums_partials ? blocks : 0, {0, size, std::vector<double>(size)});
    share_out(job, blocks, [&](int64_t first, int64_t end) {
      const std::unique_ptr<CategoryBlocks> worker(new CategoryBlocks(job));
      for (int64_t block = first; block < end; ++block)
        worker->run_block(block * kRows, block == first, sums_partials ? sums[block].at(0) : nullptr);
    });
    if (sums_partials) write_totals(sums, job.outputs[kPartials], size);
  }

 private:
  struct alignas(64) Column {
    Real at[kRows];
  };
  // A number for each row, in both precisions.
  struct Total {
    alignas(64) double wide[kRows];
    Column rounded;
  };
  // What a step reads: a total, or else category k of an input.
  struct Source {
    const Total* total;
    int input = 0;

    Source(const Total& total) : total(&total) {}
    Source(Input input) : total(nullptr), input(input) {}
  };

  explicit CategoryBlocks(const Job& job)
      : job_(job), size_(int(job.matrices->size)), flat_(new Real[kRows * size_ + kWidth]()) {
    for (auto& columns : columns_) columns.reset(new Column[whole_packs<Real>(size_)]());
    std::fill_n(no_limit_.wide, kRows, kInfinity), round<false>(no_limit_);
    std::fill_n(narrow_.outputs[0], kRows, Real(0));
  }

  void run_block(int64_t first, bool is_first, double* partial_sums) {
    first_ = first, length_ = int(std::min<int64_t>(kRows, job_.sizes[0] - first));
    const bool wants_partials = job_.outputs[kPartials].data;
    load(kCounts);
    add_up(count_, {kCounts}, trials_), round<true>(trials_);
    if (is_first || job_.inputs[kShapes].strides[0] != 0) {
      load(kShapes);
      add_up(shape_, {kShapes, no_limit_}, shapes_), round<false>(shapes_);
      add_up(shape_, {kShapes, shapes_}, minor_), round<false>(minor_);
    }
    run_wide(row_, {trials_, shapes_}, 0, common_.wide), round<false>(common_);
    write(job_.outputs[kRow], first, length_, wide_.outputs[0]);
    add_up(category_, {kCounts, trials_, kShapes, shapes_, minor_, common_}, categories_, wants_partials);
    write(job_.outputs[kCategories], first, length_, categories_.wide);
    if (partial_sums) {
      for (int k = 0; k < size_; ++k) partial_sums[k] = sum_in_double(columns_[kPartials][k].at, length_);
    } else if (wants_partials) {
      store_partials();
    }
  }

  template <bool IsCount>
  static void round(Total& total) {
    for (int row = 0; row < kRows; ++row) total.rounded.at[row] = to_working<Real>(total.wide[row], IsCount);
  }

  int64_t offset(int input, int row, int k) const {
    return (first_ + row) * job_.inputs[input].strides[0] + job_.matrices->extents[input].offset(0, k);
  }

  // Whole packs are read along a row, so the last rows need a copy. Spare lanes repeat the first row.
  TS_FLATTEN void load(Input input) {
    const Operand& operand = job_.inputs[input];
    const int size = size_, padded = whole_packs<Real>(length_);
    const bool is_flat = operand.strides[0] == size && job_.matrices->extents[input].column_stride == 1;
    const Real* rows = flat_.get();
    if (is_flat && holds<Real>(operand) && first_ + kRows + kWidth <= job_.sizes[0]) {
      rows = static_cast<const Real*>(operand.data) + first_ * size;
    } else {
      visit(operand.dtype, [&, flat = flat_.get(), data = operand.data, start = first_ * size,
                            count = length_ * size](auto type) {
        const auto at = [&](int64_t n) {
          return to_working<Real>(read<decltype(type)>(data, n), input == kCounts);
        };
        for (int n = 0; is_flat && n < count; ++n) flat[n] = at(start + n);
        for (int row = is_flat ? length_ : 0; row < padded; ++row) {
          for (int k = 0; k < size; ++k) flat[row * size + k] = at(offset(input, row < length_ ? row : 0, k));
        }
      });
    }
    Column* const columns = columns_[input].get();
    for (int row = 0; row < padded; row += kWidth) {
      for (int k = 0; k < size; k += kWidth)
        transpose_block<Real>(rows + row * size + k, size, columns[k].at + row, kRows);
    }
  }

  // The end of a row spills into the next, whose start is written later.
  TS_FLATTEN void store_partials() {
    const int size = size_;
    const Column* const columns = columns_[kPartials].get();
    Real* const flat = flat_.get();
    for (int row = 0; row < length_; row += kWidth) {
      for (int k = whole_packs<Real>(size) - kWidth; k >= 0; k -= kWidth)
        transpose_block<Real>(columns[k].at + row, kRows, flat + row * size + k, size);
    }
    write(job_.outputs[kPartials], first_ * size, length_ * size, flat);
  }

  // Sums a step's value over the categories, and may keep its first partial.
  void add_up(const Kernels& step, std::initializer_list<Source> sources, Total& total,
              bool wants_partial = false) {
    TileArguments<Real>& tile = narrow_.arguments;
    tile.request.outputs = wants_partial ? 0b11 : 0b01, tile.length = length_;
    std::fill_n(total.wide, kRows, 0.0);
    for (int k = 0; k < size_; ++k) {
      int count = 0;
      for (const Source& source : sources)
        tile.inputs[count++] = source.total ? source.total->rounded.at : columns_[source.input][k].at;
      tile.outputs[1] = columns_[kPartials][k].at;
      tile.upcoming_count = 0;
      if (&step == &category_) expect_next_block(k);
      int deferred;
      if constexpr (kIsSingle<Real>) {
        deferred = step.in_float(tile);
      } else {
        deferred = step.in_double[0](tile);
      }
      if (deferred) run_wide(step, sources, k, wants_partial ? wide_.outputs[1] : nullptr);
      for (int j = 0; j < deferred; ++j) {
        const int row = tile.deferred[j];
        total.wide[row] += wide_.outputs[0][row], tile.outputs[0][row] = 0;
        if (wants_partial) tile.outputs[1][row] = Real(wide_.outputs[1][row]);
      }
      for (int row = 0; row < kRows; ++row) total.wide[row] += narrow_.outputs[0][row];
    }
  }

  // Each category's kernel fetches its share of the next block.
  void expect_next_block(int k) {
    TileArguments<Real>& tile = narrow_.arguments;
    const int64_t start = (first_ + kRows) * size_ + k * kRows;
    for (const Operand* operand : {&job_.inputs[kCounts], &job_.inputs[kShapes], &job_.outputs[kPartials]}) {
      if (!operand->data || operand->strides[0] != size_) continue;
      const int bytes = element_size(operand->dtype);
      tile.upcoming[tile.upcoming_count++] = {
          reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(operand->data) + start * bytes),
          (bytes * kWidth + 63) / 64};
    }
  }

  // A step in double, on the inputs as the tensors have them.
  void run_wide(const Kernels& step, std::initializer_list<Source> sources, int k, double* partials) {
    TileArguments<double>& tile = wide_.arguments;
    tile.request.outputs = partials ? 0b11 : 0b01, tile.length = length_;
    tile.outputs[1] = partials ? partials : wide_.outputs[1];
    int count = 0;
    for (const Source& source : sources) {
      double* const own = wide_.inputs[count];
      tile.inputs[count++] = source.total ? source.total->wide : own;
      if (source.total) continue;
      for (int row = 0; row < length_; ++row)
        own[row] = job_.inputs[source.input].template load<double>(offset(source.input, row, k), false);
      pad(own, length_);
    }
    finish_deferred(step, tile, step.in_double[0](tile));
  }

  const Job& job_;
  const int size_;
  const Kernels &count_ = find_op<Kernels>("dirichlet_multinomial_count"),
                &shape_ = find_op<Kernels>("dirichlet_multinomial_shape"),
                &row_ = find_op<Kernels>("dirichlet_multinomial_row"),
                &category_ = find_op<Kernels>("dirichlet_multinomial_category");
  int64_t first_ = 0;
  int length_ = 0;
  std::unique_ptr<Real[]> flat_;
  std::unique_ptr<Column[]> columns_[3];  // of the two inputs and the partials
  Total no_limit_, trials_, shapes_, minor_, common_{}, categories_;
  Buffers<Real> narrow_{Request()};
  Buffers<double> wide_{Request()};
};

}  // namespace ts::cpu
