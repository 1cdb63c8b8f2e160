// A row of logits does not stay in a card's cache, so it is read twice and written once.

#include <cfloat>

#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"

namespace lambent::kernels::cuda {
namespace {

constexpr int kSoftmaxThreads = 512;

/// Each thread keeps its sum relative to the largest logit that it has met.
LAMBENT_INLINE SoftmaxRow measure_row(const float* logits, int64_t classes, int64_t label) {
  const float target = label >= 0 && label < classes ? logits[label] : -kInfinity;
  float own_top = -FLT_MAX;
  Floats sums{};
  Floats before = -kInfinity;  // the label
  for_each_vector(classes, [&](int64_t i, int64_t lanes) {
    const Floats x = first_lanes(load(logits + i, lanes), lanes, -kInfinity);
    const float top = fmaxf(own_top, fmaxf(fmaxf(x.a, x.b), fmaxf(x.c, x.d)));
    sums = sums * exp2f((own_top - top) * kLog2E) + exp2((x - top) * kLog2E);
    before = max(first_lanes(x, label - i, -kInfinity), before);
    own_top = top;
  });
  const float top = max_lanes(own_top);
  const float total = sum_lanes(sums * exp2f((own_top - top) * kLog2E));
  const bool first = target > max_lanes(before);
  return {top, double{top} + logf(total), target, first && target == top ? 1.0 : 0.0};
}

LAMBENT_INLINE void differentiate_row(const CrossEntropy& args, const SoftmaxRow& result) {
  const float* logits = args.logits + blockIdx.x * args.stride;
  const Array gradient = args.gradient.values + blockIdx.x * args.gradient.stride;
  const int64_t label = args.labels[blockIdx.x];
  const auto top = static_cast<float>(result.top);
  const float gain = expf(static_cast<float>(result.top - result.log_sum));
  for (int64_t first = 0; first < args.classes; first += blockDim.x * kLanes) {
    const int64_t i = first + threadIdx.x * kLanes;
    const int64_t lanes = lanes_at(i, args.classes);
    const Floats x = lanes > 0 ? load(logits + i, lanes) : Floats{};
    wait_for_team();  // a bf16 gradient lands on logits that other threads read
    const Floats wanted = select(Vector<int64_t>{0, 1, 2, 3} != label - i, Floats{}, splat(1));
    if (lanes > 0)
      store(gradient, i, (exp2((x - top) * kLog2E) * gain - wanted) * args.scale, lanes);
  }
}

__global__ void __launch_bounds__(kSoftmaxThreads) cross_entropy_kernel(const CrossEntropy args) {
  const int64_t row = blockIdx.x;
  const SoftmaxRow result =
      args.phase == Phase::apply
          ? args.results[row]
          : measure_row(args.logits + row * args.stride, args.classes, args.labels[row]);
  if (args.phase != Phase::apply && leads_team()) args.results[row] = result;
  if (args.phase != Phase::measure && args.gradient.values) differentiate_row(args, result);
}

}  // namespace

void cross_entropy(const CrossEntropy& args) {
  const int64_t threads = round_up(ceil_div(args.classes, kLanes), kWarp);
  launch(cross_entropy_kernel, {args.rows, std::min<int64_t>(threads, kSoftmaxThreads)}, args);
}

}  // namespace lambent::kernels::cuda
