// A row of logits does not fit a block's registers, so it is read twice and written once.

#include <cfloat>

#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"

namespace lambent::kernels::cuda {
namespace {

constexpr int kSoftmaxThreads = 1024;

LAMBENT_INLINE float largest(Floats x) {
  return fold(x, [](float a, float b) { return fmaxf(a, b); });
}

/// visit(index, logits) for each thread in step, while its next logits are on their way. Past
/// the end they are minus infinity.
template <class Visit>
LAMBENT_INLINE void for_each_round(const float* logits, int classes, Visit visit) {
  const int own = static_cast<int>(threadIdx.x) * kLanes;
  const int round = static_cast<int>(blockDim.x) * kLanes;
  const auto fetch = [&](int i) { return load(logits + i, lanes_at(i, classes)); };
  Floats next = fetch(own);
  for (int first = 0; first < classes; first += round) {
    const Floats x = first_lanes(next, classes - first - own, -kInfinity);
    next = fetch(first + round + own);
    visit(first + own, x);
  }
}

/// Each thread keeps its sum relative to the largest logit that it has met.
LAMBENT_INLINE SoftmaxRow measure_row(const float* logits, int classes, int label) {
  const float target = label >= 0 && label < classes ? logits[label] : -kInfinity;
  float own_top = -FLT_MAX;
  float before = -kInfinity;  // the label
  Floats sums{};
  for_each_round(logits, classes, [&](int i, Floats x) {
    const float top = fmaxf(own_top, largest(x));
    sums = sums * power_of_two((own_top - top) * kLog2E) + exp2((x - top) * kLog2E);
    if (i < label)
      before =
          i + kLanes <= label ? top : fmaxf(before, largest(first_lanes(x, label - i, -kInfinity)));
    own_top = top;
  });
  const float top = max_team(own_top);
  const float total = sum_lanes(sums * power_of_two((own_top - top) * kLog2E));
  const bool first = target > max_team(before);
  return {top, double{top} + logf(total), target, first && target == top ? 1.0 : 0.0};
}

LAMBENT_INLINE void differentiate_row(const float* logits, int classes, int label,
                                      const SoftmaxRow& result, float scale, Array gradient) {
  const auto top = static_cast<float>(result.top);
  const float gain = expf(static_cast<float>(result.top - result.log_sum));
  for_each_round(logits, classes, [&](int i, Floats x) {
    const Floats wanted = from_lanes([&](int lane) { return lane == label - i ? 1.0F : 0.0F; });
    const Floats slope = (exp2((x - top) * kLog2E) * gain - wanted) * scale;
    wait_for_team();  // a bf16 gradient lands on logits that other threads read
    if (i < classes) store(gradient, i, slope, lanes_at(i, classes));
  });
}

__global__ void __launch_bounds__(kSoftmaxThreads) cross_entropy_kernel(const CrossEntropy args) {
  const int64_t row = blockIdx.x;
  const float* logits = args.logits + row * args.stride;
  const auto classes = static_cast<int>(args.classes);
  const auto label = static_cast<int>(args.labels[row]);
  const SoftmaxRow result =
      args.phase == Phase::apply ? args.results[row] : measure_row(logits, classes, label);
  if (args.phase != Phase::apply && leads_team()) args.results[row] = result;
  if (args.phase == Phase::measure || !args.gradient.values) return;
  differentiate_row(logits, classes, label, result, args.scale,
                    args.gradient.values + row * args.gradient.stride);
}

}  // namespace

void cross_entropy(const CrossEntropy& args) {
  const int64_t threads = round_up(ceil_div(args.classes, 4 * kLanes), kWarp);
  launch(cross_entropy_kernel, {args.rows, std::min<int64_t>(threads, kSoftmaxThreads)}, args);
}

}  // namespace lambent::kernels::cuda
