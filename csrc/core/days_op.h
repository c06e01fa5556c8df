// An elementwise op that can also run along the days 0, 1, 2, ... and share work between neighbours.
//
// That run is a row op with a scalar for each input and a vector for each output. Beyond what op.h asks for,
// the op has these static members.
//
//   kDaysName                      the row op's name
//   kDay                           the input that holds the day; what is passed for it is not read
//   kParameters                    the run gives the value, and the partials in so many last arguments
//   days(x, first, end, emit)      calls emit(day, outputs) for each day from first up to end
//
// An element that is ordinary on the last day is so on all.
#pragma once

#include "core/row_op.h"

namespace ts {

template <class Op, class = void>
constexpr bool kHasDays = false;
template <class Op>
constexpr bool kHasDays<Op, std::void_t<decltype(Op::kDaysName)>> = true;

template <int Count>
constexpr const char* kScalars = &"sssssssssssss"[kMaxInputs - Count];

template <class Op>
struct Days : RowOp {
  static constexpr int kIn = Op::kInputs, kOut = 1 + Op::kParameters;
  static constexpr const char* kName = Op::kDaysName;
  static constexpr const char *kInputs = kScalars<kIn>, *kOutputs = &"vvvvvvvvvv"[kMaxOutputs - kOut];
  static constexpr unsigned kRequired = 1;

  template <class Matrix>
  TS_INLINE static double on_last_day(const Matrix& m, int input) {
    return input == Op::kDay ? double(m.size - 1) : m.scalar(input);
  }

  // One element of the batch.
  struct Row : MatrixBase<Days, double> {
    TS_INLINE Row(const Batch<kIn, kOut>& batch, int64_t index, int64_t days)
        : MatrixBase<Days, double>{batch.operands, batch.offsets(index), days} {}

    TS_INLINE Array<double, kIn> last_day() const {
      Array<double, kIn> x;
      for (int i = 0; i < kIn; ++i) x[i] = on_last_day(*this, i);
      return x;
    }

    TS_INLINE void write(int64_t day, const Array<double, kOut>& results) const {
      for (int k = 0; k < kOut; ++k) {
        if (this->wants(k)) this->operands[kIn + k].store(this->offsets[kIn + k] + day, results[k]);
      }
    }

    // For an element that is not ordinary.
    TS_OUTLINE void fill_carefully(int64_t first, int64_t end) const {
      const Array<double, kIn> x = last_day();
      Array<double, kOut> results;
      if (Call<Op>::domain(x) == Domain::kInvalid) {
        for (int k = 0; k < kOut; ++k) results[k] = kNaN;
        for (int64_t day = first; day < end; ++day) write(day, results);
        return;
      }
      Array<Wide, kIn> wide;
      for (int i = 0; i < kIn; ++i) wide[i] = x[i];
      Op::days(wide, first, end, [&](int64_t day, const Array<Wide, kOut>& outputs) {
        for (int k = 0; k < kOut; ++k) results[k] = double(outputs[k]);
        write(day, results);
      });
    }
  };
};

}  // namespace ts
