// The CUDA kernels of one family. Compiled once for each header in ops/.
#include "cuda/elementwise.h"
#include "cuda/rows.h"

#include TS_FAMILY_HEADER

namespace ts::cuda {
namespace {

[[maybe_unused]] const bool added = for_each_op(TS_FAMILY::Family{}, [](auto op) {
  using Op = decltype(op);
  if constexpr (kIsRowOp<Op>) {
    add_row_op<Op, RunMatrices>(Rows<Op, float>::run, Rows<Op, double>::run);
  } else {
    Launchers& launchers = op_table<Launchers>()[Op::kName];
    launchers.signature = Op::kSignature;
    launchers.in_float = Elementwise<Op, 1, float>::run;
    launchers.in_double[0] = Elementwise<Op, 1, double>::run;
    if constexpr (Op::kReals > 0) launchers.in_double[1] = Elementwise<Op, 2, double>::run;
  }
});

}  // namespace
}  // namespace ts::cuda
