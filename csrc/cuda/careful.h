// The kernel that takes any element, one at a time, in double or in Wide numbers. After a quick kernel it
// does the elements that were left, and adds to that kernel's sums; nearly always, each thread finds no mark
// and ends. Second derivatives, iterative ops and samplers have this kernel alone.
#pragma once

#include "cuda/design.h"

namespace ts::cuda {

template <class Op, int Order>
constexpr bool kIsClosedForm = Order == 1 && !Op::kIsIterative;

template <class Op, int Order, bool IsRegression = false>
class Careful {
  static constexpr int kIn = Op::kInputs, kOut = kOutputs<Op, Order>;
  static constexpr bool kFollowsQuick = kIsClosedForm<Op, Order>;
  static constexpr int kSources = kIn + kFollowsQuick + IsRegression;
  using Offsets = Array<int64_t, kSources>;

 public:
  static void run(const Job& job, const AnyPass& pass) { launch(job, pass.walk.threads(), Careful(pass)); }

  TS_INLINE void operator()(int64_t thread) const {
    const uint32_t marks = kFollowsQuick ? pass_.marks[thread] : ~0u;
    if (marks == 0) return;
    const Share share = pass_.walk.share(thread);
    TS_KEEP_LOOP
    for (int lane = 0; lane < (kFollowsQuick ? pass_.walk.width : 1); ++lane) {
      Array<double, kOut> totals{};
      int64_t step = 0;
      for (int64_t index = share.first; index < share.end; index += pass_.walk.slices, ++step) {
        if (!(marks & pass_.mark(step))) continue;
        Position<kSources> at = pass_.locate(index);
        if (lane >= at.lanes) continue;
        for (int i = 0; i < kSources; ++i) at.sources[i] += lane * pass_.sources[i].step;
        if (!was_done(at.sources)) finish(share, at.sources, at.whole + lane, totals);
      }
      if constexpr (Order == 1) add_sums(share, lane, totals);
    }
  }

 private:
  explicit Careful(const AnyPass& pass) : pass_(pass) {}

  TS_INLINE Design design() const {
    return {pass_.sources[kIn], pass_.sources[kSources - 1], pass_.columns_of_x};
  }

  // A regression's product keeps the working precision, whatever precision the op is done in.
  template <class Real>
  TS_INLINE Array<Real, kIn> load(const Offsets& at) const {
    Array<Real, kIn> x;
    for (int i = 0; i < kIn; ++i) x[i] = pass_.sources[i].template load<Real>(at[i]);
    if constexpr (IsRegression) {
      x[kPredictor] += pass_.single ? design().template multiply<float>(at[kIn], at[kIn + 1])
                                    : Real(design().template multiply<double>(at[kIn], at[kIn + 1]));
    }
    return x;
  }

  TS_INLINE bool was_done(const Offsets& at) const {
    if constexpr (kFollowsQuick) {
      return pass_.single ? Call<Op>::ordinary(load<float>(at)) : Call<Op>::ordinary(load<double>(at));
    } else {
      return false;
    }
  }

  TS_INLINE double rounded(double x) const { return pass_.single ? double(float(x)) : x; }

  TS_INLINE void finish(const Share& share, const Offsets& at, int64_t whole,
                        Array<double, kOut>& totals) const {
    const Array<double, kIn> x = load<double>(at);
    Array<double, kOut> results;
    if (Call<Op>::ordinary(x)) {
      results = evaluate<Op, Order>(x, pass_.request);
    } else {
      const Array<double, kIn> inputs = x;  // copies, so that the branch above keeps its own in registers
      Array<double, kOut> outputs;
      evaluate_exceptional<Op, Order>(inputs.at, Request(pass_.request), outputs.at);
      results = outputs;
    }
    TS_KEEP_LOOP
    for (int k = 0; k < kOut; ++k) {
      double result = rounded(results[k]);
      if constexpr (IsRegression) {
        if (k == kPulled<Op>) pull_back(share, at[kIn], result);
      } else if constexpr (kFollowsQuick) {
        if (k > 0 && pass_.is_weighted)
          result = rounded(weigh(pass_.sources[kIn].template load<double>(at[kIn]), result));
      }
      if (pass_.sinks[k].kind == Sink::kWhole) pass_.sinks[k].store(whole, result);
      totals[k] += result;
    }
  }

  TS_INLINE void pull_back(const Share& share, int64_t x_offset, double weight) const {
    const Design design = this->design();
    const Sink& sink = pass_.sinks[kOut];
    if (!sink.is_summed()) return;
    TS_KEEP_LOOP
    for (int64_t k = 0; k < design.columns; ++k) {
      const double entry = design.x.load<double>(x_offset + k * design.x.step);
      sink.add(design.slot(pass_.walk, sink, share, k), weigh(weight, entry));
    }
  }

  TS_INLINE void add_sums(const Share& share, int lane, const Array<double, kOut>& totals) const {
    const Walk& walk = pass_.walk;
    const Walk::Run run = walk.run_of(share);
    if (walk.keeps_packed_dim && lane >= run.length) return;
    TS_KEEP_LOOP
    for (int k = 0; k < kOut; ++k) {
      const Sink& sink = pass_.sinks[k];
      if (!sink.is_summed()) continue;
      const int64_t element = sink.kind == Sink::kTotal ? 0 : run.first + (walk.keeps_packed_dim ? lane : 0);
      const int64_t slot = walk.slot(sink, share, element);
      kFollowsQuick ? sink.add(slot, totals[k]) : sink.store(slot, totals[k]);
    }
  }

  Pass<kSources, kOut + IsRegression> pass_;
};

}  // namespace ts::cuda
