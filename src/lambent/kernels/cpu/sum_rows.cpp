#include "lambent/kernels/cpu/column_sums.h"
#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {

void sum_rows(const SumRows& args) {
  const auto add_row = [&](int64_t row, float* sums) {
    const Array x = args.x.values + row * args.x.stride;
    for_each_vector(args.columns,
                    [=](int64_t i, auto lanes) { add_to(sums + i, load(x, i, lanes), lanes); });
  };
  sum_over_rows(args.rows, args.columns, add_row,
                [&](const float* totals) { deliver(args.out, totals, args.columns); });
}

}  // namespace lambent::kernels::LAMBENT_ISA
