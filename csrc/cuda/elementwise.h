// One GPU thread's share of a pass of an elementwise op.
#pragma once

#include "core/op.h"
#include "cuda/passes.h"

namespace ts::cuda {

template <class Op, int Order>
TS_OUTLINE void evaluate_in_double(const Array<double, Op::kInputs>& x, const Request& request,
                                   Array<double, kOutputs<Op, Order>>& results) {
  if (Call<Op>::ordinary(x)) {
    results = evaluate<Op, Order>(x, request);
  } else {
    evaluate_exceptional<Op, Order>(x.at, request, results.at);
  }
}

template <class Op, int Order, class Real>
class Elementwise {
  static constexpr int kIn = Op::kInputs, kOut = kOutputs<Op, Order>;
  using Offsets = Array<int64_t, kIn + kOut>;

 public:
  static void run(const Job& job, const Split& split) {
    const Elementwise body(job, split);
    launch(job, split.threads(), body);
    for (int k = 0; k < kOut; ++k) {
      if (body.sums_[k]) fold_slices(job, split, body.sums_[k], job.outputs[k]);
    }
  }

  TS_INLINE void operator()(int64_t thread) const {
    // Neighbouring threads read neighbouring elements.
    const int64_t group = last_dim_kept_ ? thread % split_.groups : thread / split_.slices;
    const int64_t slice = last_dim_kept_ ? thread / split_.groups : thread % split_.slices;
    const Offsets origin = advance({}, group, 0, kept_rank_);
    Array<double, kOut> totals{};
    decltype(Call<Op>::terms(Array<Real, kIn>())) terms{};

    for (int64_t member = slice; member < split_.members; member += split_.slices) {
      const Offsets at = advance(origin, member, kept_rank_, rank_);
      const Array<Real, kIn> x = load<Real>(at);
      if (Order == 1 && (member == slice || !group_shares_terms_)) terms = Call<Op>::terms(x);
      const Array<Real, kOut> results =
          Order == 1 && Call<Op>::ordinary(x) ? quickly(x, terms) : carefully(at);
      for (int k = 0; k < kOut; ++k) {
        if (sums_[k]) {
          totals[k] += results[k];
        } else if (request_.wants(k)) {
          operands_[kIn + k].store(at[kIn + k], results[k]);
        }
      }
    }
    for (int k = 0; k < kOut; ++k) {
      if (sums_[k]) sums_[k][slice * split_.groups + group] = totals[k];
    }
  }

 private:
  // Reorders the dimensions so that the kept ones come first.
  Elementwise(const Job& job, const Split& split)
      : request_(job.request),
        split_(split),
        last_dim_kept_((split.kept >> (job.rank - 1)) & 1),
        group_shares_terms_((job.varying_dims(Op::kShared) & ~split.kept) == 0) {
    request_.outputs = split.outputs;
    const auto original = [&](int i) -> const Operand& {
      return i < kIn ? job.inputs[i] : job.outputs[i - kIn];
    };
    for (int i = 0; i < kIn + kOut; ++i) operands_[i] = original(i);
    for (const bool kept : {true, false}) {
      for (int dim = 0; dim < job.rank; ++dim) {
        if (bool((split.kept >> dim) & 1) != kept) continue;
        for (int i = 0; i < kIn + kOut; ++i) operands_[i].strides[rank_] = original(i).strides[dim];
        sizes_[rank_++] = job.sizes[dim];
        kept_rank_ += kept;
      }
    }
    double* free = static_cast<double*>(job.workspace);
    for (int k = 0; k < kOut; ++k) {
      sums_[k] = is_summed_in(split, job, k) ? std::exchange(free, free + split.threads()) : nullptr;
    }
  }

  // Moves by a flat index over the dimensions from `first` up to `end`.
  TS_INLINE Offsets advance(Offsets at, int64_t index, int first, int end) const {
    for (int dim = end - 1; dim >= first; --dim) {
      const int64_t outer = dim == first ? 0 : index / sizes_[dim];
      for (int i = 0; i < kIn + kOut; ++i) at[i] += (index - outer * sizes_[dim]) * operands_[i].strides[dim];
      index = outer;
    }
    return at;
  }

  template <class T>
  TS_INLINE Array<T, kIn> load(const Offsets& at) const {
    Array<T, kIn> x;
    for (int i = 0; i < kIn; ++i) x[i] = operands_[i].template load<T>(at[i], i < Op::kCounts);
    return x;
  }

  template <class Terms>
  TS_INLINE Array<Real, kOut> quickly(const Array<Real, kIn>& x, const Terms& terms) const {
    if constexpr (Order == 1) {
      return value_and_partials<Op>(x, terms, request_);
    } else {
      return {};
    }
  }

  TS_INLINE Array<Real, kOut> carefully(const Offsets& at) const {
    Array<double, kOut> wider;
    evaluate_in_double<Op, Order>(load<double>(at), request_, wider);
    Array<Real, kOut> results;
    for (int k = 0; k < kOut; ++k) results[k] = Real(wider[k]);
    return results;
  }

  Request request_;
  Split split_;
  bool last_dim_kept_, group_shares_terms_;
  int kept_rank_ = 0, rank_ = 0;
  int64_t sizes_[kMaxRank];
  Operand operands_[kIn + kOut];
  double* sums_[kOut];  // a total for each thread, or null where the output is not summed
};

}  // namespace ts::cuda
