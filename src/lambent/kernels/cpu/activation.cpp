#include "lambent/kernels/formulas/activation.h"

#include "lambent/kernels/cpu/column_sums.h"
#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

template <Activation Function>
[[gnu::flatten]] void activate_row(const Activate args, int64_t row) {
  for_each_vector(args.width,
                  [&](int64_t i, auto lanes) { activate_vector<Function>(args, row, i, lanes); });
}

template <Activation Function>
[[gnu::flatten]] void activate_backward_row(const Activate args, const ActivateGradients gradients,
                                            int64_t row, float* bias_sums) {
  for_each_vector(args.width, [&](int64_t i, auto lanes) {
    const InputGradients of = activate_backward_vector<Function>(args, gradients, row, i, lanes);
    if (!gradients.bias) return;
    add_to(bias_sums + i, of.left, lanes);
    if (args.gated) add_to(bias_sums + args.width + i, of.right, lanes);
  });
}

}  // namespace

void activate(const Activate& args) {
  with_function(args.function, [&]<Activation Function>() {
    parallel_ranges(args.rows, args.width, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) activate_row<Function>(args, row);
    });
  });
}

void activate_backward(const Activate& args, const ActivateGradients& gradients) {
  with_function(args.function, [&]<Activation Function>() {
    sum_over_rows(
        args.rows, input_width(args),
        [&](int64_t row, float* sums) {
          activate_backward_row<Function>(args, gradients, row, sums);
        },
        [&](const float* totals) { deliver(gradients.bias, totals, input_width(args)); });
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
