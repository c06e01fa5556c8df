// A run along days on a GPU. A thread takes a stretch of one element's days: all of them in a large batch,
// and a few in a small one, where repeating the truncation costs less than leaving the chip idle.
#pragma once

#include "core/days_op.h"
#include "cuda/launch.h"

namespace ts::cuda {

template <class Op>
class DayStretches {
  static constexpr int kIn = Days<Op>::kIn, kOut = Days<Op>::kOut;

 public:
  static void run(const Job& job) {
    const DayStretches body(job);
    launch(job, body.elements_ * ((body.days_ - 1) / body.stretch_ + 1), body);
  }

  // Neighbouring threads take the same days, so they sweep alike.
  TS_INLINE void operator()(int64_t thread) const {
    const typename Days<Op>::Row row(batch_, thread % elements_, days_);
    const int64_t first = thread / elements_ * stretch_,
                  end = first + stretch_ < days_ ? first + stretch_ : days_;
    const Array<double, kIn> x = row.last_day();
    if (!Call<Op>::ordinary(x)) return row.fill_carefully(first, end);
    Op::days(x, first, end,
             [&](int64_t day, const Array<double, kOut>& results) { row.write(day, results); });
  }

 private:
  static constexpr int64_t kBusyThreads = 1 << 16, kShortestStretch = 4;

  explicit DayStretches(const Job& job)
      : batch_(job),
        elements_(job.elements()),
        days_(job.matrices->size),
        stretch_(std::max(kShortestStretch, (days_ - 1) / ((kBusyThreads - 1) / elements_ + 1) + 1)) {}

  Batch<kIn, kOut> batch_;
  int64_t elements_, days_, stretch_;
};

}  // namespace ts::cuda
