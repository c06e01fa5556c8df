// The SIMD kernels of one family. Compiled once for each header in ops/ and each instruction set.
#include "cpu/simd.h"
// The others, and so the formulas, come after it.
#include "cpu/count_terms.h"
#include "cpu/days.h"
#include "cpu/rows_abreast.h"
#include "cpu/tangents.h"
#include "cpu/tile_kernel.h"

#include TS_FAMILY_HEADER

namespace ts::cpu {
namespace {

// Narrower instruction sets have too few registers for pairs.
template <class Op, int Order, class Real>
using Number = std::conditional_t<Order == 1 && Op::kRunsOnPairs && sizeof(Pack<Real>) == 64, PackPair<Real>,
                                  Pack<Real>>;

// Terms as dual numbers without a slope.
template <class Moving, class T, class Terms>
TS_INLINE Moving at_rest(const Terms& terms) {
  if constexpr (sizeof(Moving) == 2 * sizeof(Terms)) {
    constexpr int kCount = sizeof(Terms) / sizeof(T);
    const auto values = ts::bit_cast<Array<T, kCount>>(terms);
    Array<Dual<T>, kCount> duals;
    for (int t = 0; t < kCount; ++t) duals[t] = {values[t], T(0)};
    return ts::bit_cast<Moving>(duals);
  } else {
    static_assert(std::is_same_v<Moving, Terms>, "the terms must be made of T alone");
    return terms;
  }
}

template <class Op, int Order, class Real>
TS_FLATTEN int run_tile(TileArguments<Real>& tile) {
  using T = Number<Op, Order, Real>;
  constexpr int kWidth = T::size;
  // Local copies: a vector store may alias anything, and would force them to be read again.
  const Request request = tile.request;
  const int length = tile.length;
  Array<const Real*, Op::kInputs> inputs;
  Array<Real*, kOutputs<Op, Order>> outputs;
  for (int i = 0; i < Op::kInputs; ++i) inputs[i] = tile.inputs[i];
  for (int k = 0; k < kOutputs<Op, Order>; ++k) outputs[k] = tile.outputs[k];
  const auto load_inputs = [&](int start) {
    Array<T, Op::kInputs> x;
    for (int i = 0; i < Op::kInputs; ++i) x[i] = Lanes<T>(start, length).load(inputs[i]);
    return x;
  };

  // Each long loop asks for the next tile's inputs. In the last one alone they would come too late.
  const auto prefetch_inputs = [&](int start) {
    for (int i = 0; i < Op::kInputs; ++i)
      Lanes<T>(start, length).for_each_pack(inputs[i], prefetch_next_tile);
  };

  using Terms = decltype(Call<Op>::terms(load_inputs(0)));
  Terms* const terms = static_cast<Terms*>(tile.terms);
  // A Hessian's column needs no derivatives of terms that do not read its argument.
  const bool has_plain_terms =
      Op::kShared != 0 &&
      (Order == 1 || (!Op::kIsIterative && !((Op::kShared >> (Op::kCounts + request.column)) & 1)));
  if (has_plain_terms && !tile.terms_are_current) {
    for (int start = 0; start < length; start += kWidth) {
      if (!kHasCountTerms<Op>) prefetch_inputs(start);
      new (terms + start / kWidth) Terms(Call<Op>::terms(load_inputs(start)));
    }
  }

  if (Op::kReals == 0 &&
      request.outputs == 0) {  // a check, which nearly always passes: no branch for each pack
    auto passes = Call<Op>::ordinary(load_inputs(0));
    for (int start = 0; start < length; start += kWidth) {
      prefetch_next_tile(inputs[0] + start);
      passes = passes && Call<Op>::ordinary(load_inputs(start));
    }
    if (all(passes)) return 0;
  }

  const CountTerms<Op, T, Terms, Order == 1 && kHasCountTerms<Op>> count_terms(tile, terms);
  const int upcoming_count = tile.upcoming_count;

  int deferred = 0;
  for (int start = 0; start < length; start += kWidth) {
    const Lanes<T> here(start, length);
    prefetch_inputs(start);
    TS_KEEP_LOOP
    for (int i = 0; i < upcoming_count; ++i)
      tile.upcoming[i].fetch(start / Pack<Real>::size, kWidth / Pack<Real>::size);
    const auto x = load_inputs(start);
    const auto ordinary = Call<Op>::ordinary(x);
    if (__builtin_expect(!all(ordinary), false)) {
      const uint64_t lanes = ordinary.mask();
      const int used = std::min(kWidth, length - start);
      TS_KEEP_LOOP
      for (int lane = 0; lane < used; ++lane) {
        tile.deferred[deferred] = uint16_t(start + lane);
        deferred += !((lanes >> lane) & 1);
      }
      if (lanes == 0) continue;
    }
    Array<T, kOutputs<Op, Order>> results;
    if constexpr (Order == 1) {
      results = value_and_partials<Op>(x, count_terms.join(x[0], terms[start / kWidth], start), request);
    } else {
      const auto seeded = seed_column<Op>(x, request);
      using Moving = decltype(Call<Op>::terms(seeded));
      const Moving own =
          has_plain_terms ? at_rest<Moving, T>(terms[start / kWidth]) : Call<Op>::terms(seeded);
      results = hessian_column<Op>(seeded, own, request);
    }
    for (int k = 0; k < kOutputs<Op, Order>; ++k) {
      if (!request.wants(k)) continue;
      here.for_each_pack(outputs[k], prefetch_next_tile);
      here.store(results[k], outputs[k]);
    }
  }
  return deferred;
}

[[maybe_unused]] const bool added = for_each_op(TS_FAMILY::Family{}, [](auto op) {
  using Op = decltype(op);
  if constexpr (kHasDays<Op>) {
    add_row_op<Days<Op>, RunMatrices>(run_days<Days<Op>, Op, float>, run_days<Days<Op>, Op, double>);
    add_row_op<DaysTangent<Op>, RunMatrices>(nullptr, run_days<DaysTangent<Op>, Op, double>);
  }
  if constexpr (kIsRowOp<Op>) {
    add_row_op<Op, RunMatrices>(run_matrices<Op, float>, run_matrices<Op, double>);
    if constexpr (Op::kHasTangent)
      add_row_op<Tangent<Op>, RunMatrices>(nullptr, run_matrices<Tangent<Op>, double>);
  } else {
    Kernels& kernels = op_table<Kernels>()[Op::kName];
    kernels.signature = Op::kSignature;
    constexpr int kTerms = sizeof(Call<Op>::terms(Array<double, Op::kInputs>())) / sizeof(double);
    static_assert(kTerms <= kMaxTerms);
    kernels.terms = kTerms;
    kernels.quick_at_zero = Op::kQuickAtZero, kernels.has_count_terms = kHasCountTerms<Op>;
    if constexpr (!Op::kIsIterative) kernels.in_float = run_tile<Op, 1, float>;
    kernels.in_double[0] = run_tile<Op, 1, double>;
    if constexpr (Op::kReals > 0) kernels.in_double[1] = run_tile<Op, 2, double>;
  }
});

}  // namespace
}  // namespace ts::cpu
