// One thread's share of a run along days. Each SIMD lane takes an element of the batch.
#pragma once

#include <algorithm>

#include "core/days_op.h"
#include "cpu/simd.h"
#include "cpu/tangents.h"
#include "cpu/tile_kernel.h"

namespace ts::cpu {

// The derivatives of a run along a direction for each parameter, or NaN for an element that is not ordinary.
template <class Op>
struct DaysTangent : Days<Op> {
  static constexpr int kIn = Op::kInputs + Op::kParameters;
  static constexpr Joined kFullName{Op::kDaysName, "_tangent"};
  static constexpr const char *kName = kFullName.letters, *kInputs = kScalars<kIn>;
};

// `Run` is Op's Days or its DaysTangent.
template <class Run, class Op, class Real>
void run_days(const Job& job, int64_t first, int64_t end) {
  using P = Pack<double>;
  constexpr int kIn = Run::kIn, kOut = Run::kOut, kWidth = P::size, kBlockDays = 64;
  constexpr bool kIsTangent = kIn > Op::kInputs;
  using T = std::conditional_t<kIsTangent, Dual<P>, P>;
  const Batch<kIn, kOut> batch(job);
  const int64_t days = job.matrices->size;

  for (int64_t start = first; start < end; start += kWidth) {
    const int lanes = int(std::min<int64_t>(kWidth, end - start));
    double inputs[kIn][kWidth];
    Real* outputs[kOut][kWidth];
    for (int lane = 0; lane < kWidth; ++lane) {
      const MatrixBase<Run, Real> row{batch.operands, batch.offsets(start + std::min(lane, lanes - 1)), days};
      for (int i = 0; i < kIn; ++i) inputs[i][lane] = Run::on_last_day(row, i);
      for (int k = 0; k < kOut; ++k) outputs[k][lane] = row.output(k);
    }
    Array<P, Op::kInputs> given;
    for (int i = 0; i < Op::kInputs; ++i) given[i] = P::load_unaligned(inputs[i]);
    const auto ordinary = Call<Op>::ordinary(given);
    Array<T, Op::kInputs> x;
    for (int i = 0; i < Op::kInputs; ++i) {
      const P value = select(ordinary, given[i], P(kNaN));
      if constexpr (kIsTangent) {
        const bool moves = i + Op::kParameters >= Op::kInputs;
        x[i] = {value, moves ? P::load_unaligned(inputs[i + Op::kParameters]) : P(0)};
      } else {
        x[i] = value;
      }
    }

    // A block of days is gathered first, so that each row is written a few cache lines at a time.
    double block[kOut][kBlockDays][kWidth];
    Op::days(x, 0, days, [&](int64_t day, const Array<T, kOut>& results) {
      const int last = int(day % kBlockDays);
      for (int k = 0; k < kOut; ++k) {
        if constexpr (kIsTangent) {
          select(ordinary, results[k].tangent, P(kNaN)).store_unaligned(block[k][last]);
        } else {
          results[k].store_unaligned(block[k][last]);
        }
      }
      if (last + 1 < kBlockDays && day + 1 < days) return;
      for (int k = 0; k < kOut; ++k) {
        for (int lane = 0; outputs[k][0] && lane < lanes; ++lane) {
          Real* const row = outputs[k][lane] + (day - last);
          for (int i = 0; i <= last; ++i) row[i] = Real(block[k][i][lane]);
        }
      }
    });
    for (int lane = 0; !kIsTangent && lane < lanes; ++lane) {
      if ((ordinary.mask() >> lane) & 1) continue;
      find_op<Kernels>(Op::kName).exceptional_days(job, start + lane);
    }
  }
}

}  // namespace ts::cpu
