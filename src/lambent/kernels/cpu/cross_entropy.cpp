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

  Floats totals{};
  for_each_vector(args.classes, [&](int64_t i, auto lanes) {
    const Floats weight = first_lanes(exp2((load(logits + i, lanes) - top) * kLog2E), lanes);
    totals += weight;
    store(logits + i, weight, lanes);
  });
  const float total = sum_lanes(totals);
  args.losses[row] = __builtin_logf(total) + (top - target);

  if (!args.gradient.values) return;
  logits[label] -= total;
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
