#include "lambent/kernels/formulas/norm.h"

#include "lambent/kernels/cpu/column_sums.h"
#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {

void norm(const Norm& args) {
  parallel_ranges(args.rows, args.width, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) norm_row(args, row);
  });
}

void norm_backward(const Norm& args, const NormGradients& gradients) {
  sum_over_rows(
      args.rows, 3 * args.width,
      [&](int64_t row, float* sums) { norm_backward_row(args, gradients, row, sums); },
      [&](const float* totals) {
        if (args.phase == Phase::apply) return;
        deliver(gradients.weight, totals, args.width);
        deliver(gradients.bias, totals + args.width, args.width);
        deliver(gradients.gate, totals + 2 * args.width, args.width);
      });
}

}  // namespace lambent::kernels::LAMBENT_ISA
