#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/powers.h"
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

/// Replaces the logits by exp(logit - top).
[[gnu::flatten]] void measure_row(const CrossEntropy args, int64_t row) {
  float* logits = args.logits + row * args.stride;
  const bool here = args.labels[row] >= 0 && args.labels[row] < args.classes;
  const int64_t label = here ? args.labels[row] : 0;
  const float target = here ? logits[label] : -kInfinity;
  const float top_before = largest(logits, label);
  const float top_from = largest(logits + label, args.classes - label);
  const float top = top_before > top_from ? top_before : top_from;

  // In blocks: one running sum would drop the many tiny weights, and bias the gradient.
  constexpr int64_t kBlock = 32 * kLanes;
  double total = 0;
  for (float* block = logits; block < logits + args.classes; block += kBlock) {
    Floats totals{};
    for_each_vector(smaller(kBlock, logits + args.classes - block), [&](int64_t i, auto lanes) {
      const Floats weight = first_lanes(exp2((load(block + i, lanes) - top) * kLog2E), lanes);
      totals += weight;
      store(block + i, weight, lanes);
    });
    total += sum_lanes(totals);
  }
  args.results[row] = {top, top + __builtin_log(total), target,
                       target > top_before && target == top_from ? 1.0 : 0.0};
}

[[gnu::flatten]] void differentiate_row(const CrossEntropy args, int64_t row) {
  const float* weights = args.logits + row * args.stride;
  const int64_t label = args.labels[row];
  const bool here = label >= 0 && label < args.classes;
  const double gain = args.scale * __builtin_exp(args.results[row].top - args.results[row].log_sum);
  const auto of_label = static_cast<float>(here ? weights[label] * gain - args.scale : 0);
  const Array gradient = args.gradient.values + row * args.gradient.stride;
  for_each_vector(args.classes, [&, factor = static_cast<float>(gain)](int64_t i, auto lanes) {
    store(gradient, i, load(weights + i, lanes) * factor, lanes);
  });
  if (here) store(gradient, label, splat(of_label), 1);
}

}  // namespace

void cross_entropy(const CrossEntropy& args) {
  parallel_ranges(args.rows, args.classes, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {  // it stays in the L2 cache
      if (args.phase != Phase::apply) measure_row(args, row);
      if (args.phase != Phase::measure && args.gradient.values) differentiate_row(args, row);
    }
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
