#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/functions.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

LAMBENT_INLINE float largest(const float* x, int64_t count) {
  Floats top = splat(-kInfinity);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    top = max(first_lanes(load(x + i, lanes), lanes, -kInfinity), top);
  });
  return max_lanes(top);
}

/// The row stays in the L2 cache between the three passes.
[[gnu::flatten]] void cross_entropy_row(const CrossEntropy args, int64_t row) {
  float* logits = args.logits + row * args.stride;
  const int64_t label = args.labels[row];
  const float target = logits[label];
  const float top_before = largest(logits, label);
  const float top_from = largest(logits + label, args.classes - label);
  const float top = top_before > top_from ? top_before : top_from;
  args.hits[row] = target > top_before && target == top_from;

  // In blocks: one running sum would drop the many tiny weights, and the gradient would not sum to
  // 0.
  constexpr int64_t kBlock = 32 * kLanes;
  double exact_total = 0;
  for (float* block = logits; block < logits + args.classes; block += kBlock) {
    Floats totals{};
    for_each_vector(smaller(kBlock, logits + args.classes - block), [&](int64_t i, auto lanes) {
      const Floats weight = first_lanes(exp2((load(block + i, lanes) - top) * kLog2E), lanes);
      totals += weight;
      store(block + i, weight, lanes);
    });
    exact_total += sum_lanes(totals);
  }
  const auto total = static_cast<float>(exact_total);
  args.losses[row] = __builtin_logf(total) + (top - target);

  if (!args.gradient.values) return;
  logits[label] = static_cast<float>(logits[label] - exact_total);
  const Array gradient = args.gradient.values + row * args.gradient.stride;
  const float gain = args.scale / total;
  for_each_vector(args.classes, [&](int64_t i, auto lanes) {
    store(gradient, i, load(logits + i, lanes) * gain, lanes);
  });
}

}  // namespace

void cross_entropy(const CrossEntropy& args) {
  parallel_ranges(args.rows, args.classes, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) cross_entropy_row(args, row);
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
