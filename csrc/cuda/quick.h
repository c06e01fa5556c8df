// The first-order kernel of a closed form. It does the ordinary elements, in registers alone, and marks the
// places where careful.h must do others.
#pragma once

#include "cuda/design.h"
#include "cuda/single.h"

namespace ts::cuda {

// The product of a gradient and a partial. All its elements are ordinary.
template <class Op>
constexpr bool kIsChainRule = std::string_view(Op::kName) == "chain_rule";

template <class Op, class Real, bool IsRegression = false>
class Quick {
  static constexpr int kIn = Op::kInputs, kOut = kOutputs<Op, 1>;
  static constexpr int kWidth =
      IsRegression ? 1 : kPackWidth<Real>;  // a regression's packs run along a row of x
  static constexpr int kSources = kIn + 1 + IsRegression;
  using Pack = Array<Real, kWidth>;
  using Number = QuickNumber<Real>;
  using Terms = decltype(Call<Op>::terms(Array<Number, kIn>()));

 public:
  static void run(const Job& job, const AnyPass& pass) { launch(job, pass.walk.threads(), Quick(pass)); }

  TS_INLINE void operator()(int64_t thread) const {
    if constexpr (kIsChainRule<Op>) {
      if (pass_.scales_in_place && pass_.sources[0].template load<double>(0) == 1) return;
    }
    const Share share = pass_.walk.share(thread);
    Array<Array<double, kWidth>, kOut> totals{};
    [[maybe_unused]] DesignRow<Real> row;
    Terms terms{};
    uint32_t marks = 0;

    Position<kSources> at{};
    int64_t step = 0;
    for (int64_t index = share.first; index < share.end; index += pass_.walk.slices, ++step) {
      pass_.advance(at, index);
      Array<Pack, kIn> inputs;
      TS_UNROLL
      for (int i = 0; i < kIn; ++i) inputs[i] = load(at, i);
      if constexpr (IsRegression)
        inputs[kPredictor][0] += row.multiply(design(), at.sources[kIn], at.sources[kIn + 1]);

      Array<Pack, kOut> results;
      const unsigned left = evaluate(inputs, step == 0, terms, results);
      if constexpr (!IsRegression && Op::kReals > 0) {
        if (pass_.is_weighted) weigh_partials(load(at, kIn), results);
      }
      if (left || at.lanes < kWidth) clear(left | ~0u << at.lanes, results);
      if (left) marks |= pass_.mark(step);

      if constexpr (IsRegression) {
        if (pass_.sinks[kOut].is_summed()) row.pull_back(results[kPulled<Op>][0]);
      }
      TS_UNROLL
      for (int k = 0; k < kOut; ++k) {
        const Sink& sink = pass_.sinks[k];
        sink.store_pack(at.whole, results[k], at.lanes);
        if (sink.is_summed()) {
          TS_UNROLL
          for (int lane = 0; lane < kWidth; ++lane) totals[k][lane] += results[k][lane];
        }
      }
    }

    if (pass_.marks) pass_.marks[thread] = marks;
    TS_UNROLL
    for (int k = 0; k < kOut; ++k) store_sums(pass_.sinks[k], share, totals[k]);
    if constexpr (IsRegression) row.store_sums(design(), pass_.walk, pass_.sinks[kOut], share);
  }

 private:
  explicit Quick(const AnyPass& pass) : pass_(pass) {}

  TS_INLINE Design design() const {
    return {pass_.sources[kIn], pass_.sources[kSources - 1], pass_.columns_of_x};
  }

  TS_INLINE Pack load(const Position<kSources>& at, int i) const {
    return pass_.sources[i].template load_pack<Real, kWidth>(at.sources[i], at.lanes);
  }

  // Returns a bit for each lane that is not ordinary, and whose results are garbage.
  TS_INLINE unsigned evaluate(const Array<Pack, kIn>& inputs, bool is_first, Terms& terms,
                              Array<Pack, kOut>& results) const {
    unsigned left = 0;
    TS_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      Array<Real, kIn> x;
      TS_UNROLL
      for (int i = 0; i < kIn; ++i) x[i] = inputs[i][lane];
      const auto numbers = bit_cast<Array<Number, kIn>>(x);
      if (!pass_.shares_terms || (is_first && lane == 0)) terms = Call<Op>::terms(numbers);
      if (!Call<Op>::ordinary(x)) left |= 1u << lane;
      const auto outputs = bit_cast<Array<Real, kOut>>(value_and_partials<Op>(numbers, terms, pass_.request));
      TS_UNROLL
      for (int k = 0; k < kOut; ++k) results[k][lane] = outputs[k];
    }
    return left;
  }

  TS_INLINE static void clear(unsigned lanes, Array<Pack, kOut>& results) {
    TS_UNROLL
    for (int k = 0; k < kOut; ++k) {
      TS_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) results[k][lane] = (lanes >> lane) & 1 ? 0 : results[k][lane];
    }
  }

  TS_INLINE static void weigh_partials(const Pack& weights, Array<Pack, kOut>& results) {
    TS_UNROLL
    for (int k = 1; k < kOut; ++k) {
      TS_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) results[k][lane] = weigh(weights[lane], results[k][lane]);
    }
  }

  TS_INLINE void store_sums(const Sink& sink, const Share& share, const Array<double, kWidth>& totals) const {
    const Walk& walk = pass_.walk;
    if (sink.kind == Sink::kGroup && walk.keeps_packed_dim) {
      const Walk::Run run = walk.run_of(share);
      TS_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        if (lane < run.length) sink.store(walk.slot(sink, share, run.first + lane), totals[lane]);
      }
    } else if (sink.is_summed()) {
      double total = 0;
      TS_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) total += totals[lane];
      sink.store(walk.slot(sink, share, sink.kind == Sink::kGroup ? share.group : 0), total);
    }
  }

  Pass<kSources, kOut + IsRegression> pass_;
};

}  // namespace ts::cuda
