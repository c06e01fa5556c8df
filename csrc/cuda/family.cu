// The CUDA kernels of one family. Compiled once for each header in ops/.
#include "cuda/careful.h"
#include "cuda/days.h"
#include "cuda/quick.h"
#include "cuda/rows.h"

#include TS_FAMILY_HEADER

namespace ts::cuda {
namespace {

template <class Op>
constexpr bool kHasRegression = std::string_view(Op::kName) == "neg_binomial_2_log_lpmf";

template <class Op, int Order, bool IsRegression = false>
Kernels kernels_of() {
  Kernels kernels;
  if constexpr (kIsClosedForm<Op, Order>) {
    kernels.quick_in_float = Quick<Op, float, IsRegression>::run;
    kernels.quick_in_double = Quick<Op, double, IsRegression>::run;
  }
  if constexpr (!kIsChainRule<Op>) kernels.careful = Careful<Op, Order, IsRegression>::run;
  return kernels;
}

[[maybe_unused]] const bool added = for_each_op(TS_FAMILY::Family{}, [](auto op) {
  using Op = decltype(op);
  if constexpr (kHasDays<Op>) add_row_op<Days<Op>, RunMatrices>(DayStretches<Op>::run, DayStretches<Op>::run);
  if constexpr (kIsRowOp<Op>) {
    add_row_op<Op, RunMatrices>(Rows<Op, float>::run, Rows<Op, double>::run);
  } else {
    Launchers& launchers = op_table<Launchers>()[Op::kName];
    launchers.signature = Op::kSignature;
    launchers.by_order[0] = kernels_of<Op, 1>();
    if constexpr (Op::kReals > 0) launchers.by_order[1] = kernels_of<Op, 2>();
    if constexpr (kHasRegression<Op>) launchers.regression = kernels_of<Op, 1, true>();
  }
});

}  // namespace
}  // namespace ts::cuda
