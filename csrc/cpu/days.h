// One thread's share of a run along days. Each SIMD lane takes an element of the batch.
#pragma once

#include <algorithm>

#include "core/days_op.h"
#include "cpu/simd.h"
#include "cpu/tile_kernel.h"

namespace ts::cpu {

template <class Op, class Real>
void run_days(const Job& job, int64_t first, int64_t end) {
  using Row = typename Days<Op>::Row;
  constexpr int kIn = Days<Op>::kIn, kOut = Days<Op>::kOut, kWidth = Pack<double>::size, kBlockDays = 64;
  const Batch<kIn, kOut> batch(job);
  const int64_t days = job.matrices->size;

  for (int64_t start = first; start < end; start += kWidth) {
    const int lanes = int(std::min<int64_t>(kWidth, end - start));
    double inputs[kIn][kWidth];
    Real* outputs[kOut][kWidth];
    for (int lane = 0; lane < kWidth; ++lane) {
      const Row row(batch, start + std::min(lane, lanes - 1), days);
      const Array<double, kIn> x = row.last_day();
      for (int i = 0; i < kIn; ++i) inputs[i][lane] = x[i];
      for (int k = 0; k < kOut; ++k) {
        outputs[k][lane] =
            row.wants(k) ? static_cast<Real*>(job.outputs[k].data) + row.offsets[kIn + k] : nullptr;
      }
    }
    Array<Pack<double>, kIn> x;
    for (int i = 0; i < kIn; ++i) x[i] = Pack<double>::load_unaligned(inputs[i]);
    const auto ordinary = Call<Op>::ordinary(x);
    for (int i = 0; i < kIn; ++i) x[i] = select(ordinary, x[i], Pack<double>(kNaN));

    // A block of days is gathered first, so that each row is written a few cache lines at a time.
    double block[kOut][kBlockDays][kWidth];
    Op::days(x, 0, days, [&](int64_t day, const Array<Pack<double>, kOut>& results) {
      const int last = int(day % kBlockDays);
      for (int k = 0; k < kOut; ++k) results[k].store_unaligned(block[k][last]);
      if (last + 1 < kBlockDays && day + 1 < days) return;
      for (int k = 0; k < kOut; ++k) {
        for (int lane = 0; outputs[k][0] && lane < lanes; ++lane) {
          Real* const row = outputs[k][lane] + (day - last);
          for (int i = 0; i <= last; ++i) row[i] = Real(block[k][i][lane]);
        }
      }
    });
    for (int lane = 0; lane < lanes; ++lane) {
      if ((ordinary.mask() >> lane) & 1) continue;
      find_op<Kernels>(Op::kName).exceptional_days(job, start + lane);
    }
  }
}

}  // namespace ts::cpu
