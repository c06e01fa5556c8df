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
// An element that is ordinary on the last day is so on all. The others go through the elementwise op.
#pragma once

#include "core/row_op.h"

namespace ts {

template <class Op, class = void>
constexpr bool kHasDays = false;
template <class Op>
constexpr bool kHasDays<Op, std::void_t<decltype(Op::kDaysName)>> = true;

template <class Op>
struct Days : RowOp {
  static constexpr int kIn = Op::kInputs, kOut = 1 + Op::kParameters;
  static constexpr const char* kName = Op::kDaysName;
  static constexpr const char *kInputs = &"ssssssssss"[kMaxInputs - kIn],
                              *kOutputs = &"vvvvvvvvvv"[kMaxOutputs - kOut];
  static constexpr unsigned kRequired = 1;

  // One element of the batch.
  template <class Real>
  struct Row : MatrixBase<Days, Real> {
    TS_INLINE Row(const Batch<kIn, kOut>& batch, int64_t index, int64_t days)
        : MatrixBase<Days, Real>{batch.operands, batch.offsets(index), days} {}

    TS_INLINE Array<double, kIn> last_day() const {
      Array<double, kIn> x;
      for (int i = 0; i < kIn; ++i) x[i] = i == Op::kDay ? double(this->size - 1) : this->scalar(i);
      return x;
    }

    // `exceptional` is the op's evaluate_exceptional.
    template <class Exceptional>
    TS_INLINE void fill_carefully(int64_t first, int64_t end, const Exceptional& exceptional) const {
      constexpr int kSkipped = Op::kReals - Op::kParameters;
      const Request request{1, 1 | ~0u << (1 + kSkipped)};
      Array<double, kIn> x = last_day();
      for (int64_t day = first; day < end; ++day) {
        double outputs[1 + Op::kReals];
        x[Op::kDay] = double(day);
        exceptional(x.at, request, outputs);
        for (int k = 0; k < kOut; ++k) {
          if (this->wants(k)) this->output(k)[day] = Real(outputs[k ? k + kSkipped : 0]);
        }
      }
    }
  };
};

}  // namespace ts
