// One family's kernels for single elements that are not ordinary. They use no SIMD, so they are compiled
// once for each header in ops/ and linked into every CPU backend.
#ifndef TS_COLD_BUILD
#define TS_COLD_BUILD
#endif
#include "core/days_op.h"
#include "cpu/tile_kernel.h"

#include TS_FAMILY_HEADER

namespace ts::cpu {
namespace {

const bool added = for_each_op(TS_FAMILY::Family{}, [](auto op) {
  using Op = decltype(op);
  if constexpr (!kIsRowOp<Op>) {
    Kernels& kernels = op_table<Kernels>()[Op::kName];
    kernels.exceptional[0] = evaluate_exceptional<Op, 1>;
    if constexpr (Op::kReals > 0) kernels.exceptional[1] = evaluate_exceptional<Op, 2>;
    if constexpr (kHasDays<Op>) {
      kernels.exceptional_days = [](const Job& job, int64_t index) {
        const Batch<Days<Op>::kIn, Days<Op>::kOut> batch(job);
        typename Days<Op>::Row(batch, index, job.matrices->size).fill_carefully(0, job.matrices->size);
      };
    }
  }
});

}  // namespace
}  // namespace ts::cpu
