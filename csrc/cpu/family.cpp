// The SIMD kernels of one family. Compiled once for each header in ops/ and each instruction set.
#include "cpu/rows.h"
#include "cpu/simd.h"
#include "cpu/tile_kernel.h"

#include TS_FAMILY_HEADER

namespace ts::cpu {
namespace {

template <class Op, class Real>
TS_INLINE Array<Pack<Real>, Op::kInputs> load_inputs(const Array<const Real*, Op::kInputs>& inputs,
                                                     int start) {
  Array<Pack<Real>, Op::kInputs> x;
  for (int i = 0; i < Op::kInputs; ++i) x[i] = Pack<Real>::load_unaligned(inputs[i] + start);
  return x;
}

template <class Op, int Order, class Real>
__attribute__((flatten)) int run_tile(TileArguments<Real>& tile) {
  constexpr int kWidth = Pack<Real>::size;
  // Local copies: a vector store may alias anything, and would force them to be read again.
  const Request request = tile.request;
  const int length = tile.length;
  Array<const Real*, Op::kInputs> inputs;
  Array<Real*, kOutputs<Op, Order>> outputs;
  for (int i = 0; i < Op::kInputs; ++i) inputs[i] = tile.inputs[i];
  for (int k = 0; k < kOutputs<Op, Order>; ++k) outputs[k] = tile.outputs[k];

  using Terms = decltype(Call<Op>::terms(load_inputs<Op>(inputs, 0)));
  Terms* const terms = static_cast<Terms*>(tile.terms);
  if (Order == 1 && Op::kShared != 0 && !tile.terms_are_current) {
    for (int start = 0; start < length; start += kWidth) {
      new (terms + start / kWidth) Terms(Call<Op>::terms(load_inputs<Op>(inputs, start)));
    }
  }

  if (Op::kReals == 0 &&
      request.outputs == 0) {  // a check, which nearly always passes: no branch for each pack
    auto passes = Call<Op>::ordinary(load_inputs<Op>(inputs, 0));
    for (int start = 0; start < length; start += kWidth) {
      prefetch_next_tile(inputs[0] + start);
      passes = passes && Call<Op>::ordinary(load_inputs<Op>(inputs, start));
    }
    if (all(passes)) return 0;
  }

  int deferred = 0;
  for (int start = 0; start < length; start += kWidth) {
    for (int i = 0; i < Op::kInputs; ++i) prefetch_next_tile(inputs[i] + start);
    const auto x = load_inputs<Op>(inputs, start);
    const auto ordinary = Call<Op>::ordinary(x);
    if (__builtin_expect(!all(ordinary), false)) {
      const uint64_t lanes = ordinary.mask();
      for (int lane = 0; lane < kWidth && start + lane < length; ++lane) {
        if (!((lanes >> lane) & 1)) tile.deferred[deferred++] = uint16_t(start + lane);
      }
      if (lanes == 0) continue;
    }
    Array<Pack<Real>, kOutputs<Op, Order>> results;
    if constexpr (Order == 1) {
      results = value_and_partials<Op>(x, terms[start / kWidth], request);
    } else {
      results = hessian_column<Op>(x, request);
    }
    for (int k = 0; k < kOutputs<Op, Order>; ++k) {
      if (!request.wants(k)) continue;
      prefetch_next_tile(outputs[k] + start);
      results[k].store_unaligned(outputs[k] + start);
    }
  }
  return deferred;
}

[[maybe_unused]] const bool added = for_each_op(TS_FAMILY::Family{}, [](auto op) {
  using Op = decltype(op);
  if constexpr (kIsRowOp<Op>) {
    add_row_op<Op, RunMatrices>(run_matrices<Op, float>, run_matrices<Op, double>);
  } else {
    Kernels& kernels = op_table<Kernels>()[Op::kName];
    kernels.signature = Op::kSignature;
    constexpr int kTerms = sizeof(Call<Op>::terms(Array<double, Op::kInputs>())) / sizeof(double);
    static_assert(kTerms <= kMaxTerms);
    kernels.terms = kTerms;
    kernels.quick_at_zero = Op::kQuickAtZero;
    kernels.in_float = run_tile<Op, 1, float>;
    kernels.in_double[0] = run_tile<Op, 1, double>;
    if constexpr (Op::kReals > 0) kernels.in_double[1] = run_tile<Op, 2, double>;
  }
});

}  // namespace
}  // namespace ts::cpu
