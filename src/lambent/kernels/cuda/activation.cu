#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"
#include "lambent/kernels/formulas/activation.h"

namespace lambent::kernels::cuda {
namespace {

template <Activation Function, class Count>
__global__ void __launch_bounds__(kMostThreads)
    activate_kernel(const Activate args, const Tiling tiling) {
  const int64_t i = tiling.column();
  if (i >= args.width) return;
  const auto lanes = lanes_at(i, Count{args.width});
  LAMBENT_KEEP_ROLLED
  for (int64_t row = tiling.part(); row < args.rows; row += tiling.parts) {
    if (args.gated) fetch_ahead((2 * row + 1) * args.width + i, args.x);
    activate_vector<Function>(args, row, i, lanes);
  }
}

template <Activation Function, class Count>
__global__ void __launch_bounds__(kMostThreads)
    activate_backward_kernel(const Activate args, const ActivateGradients gradients,
                             const Tiling tiling, float* bias_parts) {
  const int64_t i = tiling.column();
  if (i >= args.width) return;
  const auto lanes = lanes_at(i, Count{args.width});
  InputGradients sums{};
  LAMBENT_KEEP_ROLLED
  for (int64_t row = tiling.part(); row < args.rows; row += tiling.parts) {
    fetch_ahead(row * args.width + i, gradients.out);
    if (args.gated) fetch_ahead((2 * row + 1) * args.width + i, args.x);
    const InputGradients of = activate_backward_vector<Function>(args, gradients, row, i, lanes);
    sums = {sums.left + of.left, sums.right + of.right};
  }
  if (!gradients.bias) return;
  float* part = bias_parts + tiling.part() * input_width(args);
  store(part + i, sums.left, lanes);
  if (args.gated) store(part + args.width + i, sums.right, lanes);
}

}  // namespace

void activate(const Activate& args) {
  const Tiling tiling(args.rows, args.width, 8 * kResidentBlocks);
  with_function(args.function, [&]<Activation Function>() {
    const auto start = [&]<class Count>() {
      launch(activate_kernel<Function, Count>, tiling.grid(), args, tiling);
    };
    with_alignment(start, args.width, args.x, args.bias, args.out);
  });
}

void activate_backward(const Activate& args, const ActivateGradients& gradients) {
  const Tiling tiling(args.rows, args.width, 2 * kResidentBlocks);
  const int64_t columns = input_width(args);
  const auto memory = scratch(gradients.bias ? tiling.parts * columns * 4 : 0);
  auto* parts = static_cast<float*>(memory.get());
  with_function(args.function, [&]<Activation Function>() {
    const auto start = [&]<class Count>() {
      launch(activate_backward_kernel<Function, Count>, tiling.grid(), args, gradients, tiling,
             parts);
    };
    with_alignment(start, args.width, args.x, args.bias, gradients.out, gradients.x);
  });
  if (gradients.bias) sum_parts(parts, tiling.parts, {1, columns, gradients.bias});
}

}  // namespace lambent::kernels::cuda
