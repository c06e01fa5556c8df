// A row op on small matrices abreast. The rest of a thread's share goes one by one.
#pragma once

#include "cpu/rows.h"

namespace ts::cpu {

// A pack of floats that is read and written as doubles.
struct Floats {
  static constexpr int kHalf = Pack<double>::size;
  alignas(Pack<float>) float lanes[2 * kHalf];

  Floats() = default;
  TS_INLINE explicit Floats(double constant) { Pack<float>(float(constant)).store_aligned(lanes); }
  TS_INLINE void operator=(const PackPair<double>& wide) {
    store_as<double>(wide.low, lanes), store_as<double>(wide.high, lanes + kHalf);
  }
  TS_INLINE operator PackPair<double>() const {
    return {load_as<double>(lanes), load_as<double>(lanes + kHalf)};
  }
};

// The view of a matrix in each lane, for an op's row().
template <class Op, class Real>
class MatricesAbreast {
  using P = Pack<Real>;
  using Cell = std::conditional_t<kIsSingle<Real>, Floats, P>;
  static constexpr int kIn = RowTraits<Op>::kInputs, kOut = RowTraits<Op>::kOutputs, kWidth = P::size;

 public:
  using Number = std::conditional_t<kIsSingle<Real>, PackPair<double>, P>;
  const int64_t size;

  explicit MatricesAbreast(const Job& job) : size(job.matrices->size), job_(job), batch_(job) {
    const auto room = [&](char part, bool is_used) {
      return std::unique_ptr<Cell[]>(
          is_used && part != Part::kScalar ? new Cell[length_of(part, size) + kWidth] : nullptr);
    };
    for (int k = 0; k < kIn; ++k) inputs_[k] = room(Op::kInputs[k], job.inputs[k].data);
    for (int k = 0; k < kOut; ++k) outputs_[k] = room(Op::kOutputs[k], job.outputs[k].data);
    for (int t = 0; t < Op::kTerms; ++t) columns_[t] = room(Op::kInputs[0], true);
  }

  // Runs a pack's worth of matrices.
  void run(int64_t first, typename Op::Memo& memo) {
    for (int lane = 0; lane < kWidth; ++lane) each_[lane].move_to(job_, batch_, first + lane);
    for (int k = 0; k < kIn; ++k) load(k);
    if constexpr (Op::kTerms > 0) {
      Ahead ahead;
      ahead.aim<Op>(batch_, size, first, kWidth);
      Array<Real*, Op::kTerms> columns;
      for (int t = 0; t < Op::kTerms; ++t) columns[t] = lanes(columns_[t]);
      compute_terms<Op>(lanes(inputs_[0]), length_of(Op::kInputs[0], size) * kWidth, columns, ahead);
    }
    const auto sums = ts::bit_cast<Array<Array<double, kWidth>, Op::kSums>>(sum_rows<Op>(View{*this}));
    for (int k = 0; k < kOut; ++k) {
      if (outputs_[k]) deinterleave(lanes(outputs_[k]), length_of(Op::kOutputs[k], size), each_[0].output(k));
    }
    for (int lane = 0; lane < kWidth; ++lane) {
      Array<double, Op::kSums> own;
      for (int s = 0; s < Op::kSums; ++s) own[s] = sums[s][lane];
      if (is_nan(own[0])) {
        run_one_by_one<Op, Real>(job_, first + lane, first + lane + 1, memo);
      } else {
        Op::finish(each_[lane], own, memo);
      }
    }
  }

 private:
  // A copy of the pointers, which a vector store would otherwise force to be read again.
  struct View {
    using Number = MatricesAbreast::Number;
    int64_t size;
    const Number* scalars;
    const Cell* inputs[kIn];
    Array<const Cell*, Op::kTerms> columns;
    Cell* outputs[kOut];

    TS_INLINE explicit View(const MatricesAbreast& all) : size(all.size), scalars(all.scalars_) {
      for (int k = 0; k < kIn; ++k) inputs[k] = all.inputs_[k].get();
      for (int t = 0; t < Op::kTerms; ++t) columns[t] = all.columns_[t].get();
      for (int k = 0; k < kOut; ++k) outputs[k] = all.outputs_[k].get();
    }
    TS_INLINE bool has(int k) const { return inputs[k]; }
    TS_INLINE bool wants(int k) const { return outputs[k]; }
    TS_INLINE Number scalar(int k) const { return scalars[k]; }
    TS_INLINE Number at(int k, int64_t n) const { return inputs[k][n]; }
    TS_INLINE Number at(int k, int64_t i, int64_t j) const { return inputs[k][i * size + j]; }
    TS_INLINE Cell* output(int k) const { return outputs[k]; }
    TS_INLINE Array<Number, Op::kTerms> terms(int64_t n) const {
      Array<Number, Op::kTerms> entry;
      for (int t = 0; t < Op::kTerms; ++t) entry[t] = columns[t][n];
      return entry;
    }
  };

  static Real* lanes(const std::unique_ptr<Cell[]>& cells) { return reinterpret_cast<Real*>(cells.get()); }

  void load(int k) {
    if (Op::kInputs[k] == Part::kScalar) {
      Array<double, kWidth> scalars;
      for (int lane = 0; lane < kWidth; ++lane) scalars[lane] = each_[lane].scalar(k);
      memcpy(static_cast<void*>(&scalars_[k]), &scalars, sizeof scalars);
    } else if (inputs_[k]) {
      const Real* arrays[kWidth];
      for (int lane = 0; lane < kWidth; ++lane) arrays[lane] = each_[lane].inputs[k];
      interleave(arrays, length_of(Op::kInputs[k], size), lanes(inputs_[k]));
    }
  }

  const Job& job_;
  const Batch<kIn, kOut> batch_;
  MatrixReader<Op, Real> each_[kWidth];
  Number scalars_[kIn];
  std::unique_ptr<Cell[]> inputs_[kIn], outputs_[kOut];
  Array<std::unique_ptr<Cell[]>, Op::kTerms> columns_;
};

template <class Op, class Real>
void run_matrices(const Job& job, int64_t first, int64_t end) {
  typename Op::Memo memo;
  if constexpr (Op::kRunsAbreast) {
    constexpr int kLargest = 56;
    if (go_abreast<Real>(job.matrices->size, kLargest, end - first)) {
      MatricesAbreast<Op, Real> abreast(job);
      for (const int width = Pack<Real>::size; first + width <= end; first += width) abreast.run(first, memo);
    }
  }
  if (first < end) run_one_by_one<Op, Real>(job, first, end, memo);
}

}  // namespace ts::cpu
