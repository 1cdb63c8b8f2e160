#include "lambent/ops/attention_blocks.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>

#include "lambent/kernels/runtime.h"
#include "lambent/ops/attention_forms.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

using kernels::Document;

/// One task for each document and key head, longest first. Those that would keep the other threads
/// waiting are cut into parts, each of which costs a copy of the keys.
std::vector<kernels::AttentionTask> plan_tasks(const AttentionBlocks& blocks, int64_t heads,
                                               int64_t key_heads) {
  const auto cost = [&](const Document& d) { return d.queries * std::min(d.keys, blocks.window); };
  std::vector<Document> documents = blocks.documents;
  std::ranges::stable_sort(documents, std::greater{}, cost);
  int64_t total = 0;
  for (const Document& d : documents) total += cost(d) * key_heads;
  const int64_t threads = kernels::thread_count();
  const int64_t fair = std::max<int64_t>(threads > 1 ? ceil_div(total, 3 * threads) : total, 1);

  std::vector<kernels::AttentionTask> tasks;
  for (const Document& d : documents) {
    const int64_t items = ceil_div(d.queries, kernels::kQueryBlock) * (heads / key_heads);
    const int64_t parts = std::max<int64_t>(std::min({ceil_div(cost(d), fair), items, threads}), 1);
    for (int64_t head = 0; head < key_heads; ++head) {
      for (int64_t part = 0; part < parts; ++part) tasks.push_back({d, head, part, parts});
    }
  }
  return tasks;
}

kernels::Attention kernel_arguments(const AttentionTensors& x, const AttentionBlocks& blocks,
                                    const std::vector<kernels::AttentionTask>& tasks) {
  return {.tasks = tasks.data(),
          .task_count = std::ssize(tasks),
          .heads = x.q.size(1),
          .key_heads = x.k.size(1),
          .length = x.q.size(2),
          .width = x.q.size(3),
          .scale = static_cast<float>(blocks.scale),
          .causal = blocks.causal,
          .window = blocks.window,
          .dropout = blocks.dropout.for_kernel(),
          .first_head = blocks.first_head,
          .q = heads(x.q),
          .k = heads(x.k),
          .v = heads(x.v),
          .out = heads(x.out),
          .log_sum_exp = floats(x.log_sum_exp),
          .accumulate = blocks.accumulate};
}

const kernels::Table* attention_kernels(const AttentionTensors& x) {
  const kernels::Table* table = kernels_for({x.q, x.k, x.v});
  return table != nullptr && table->attention != nullptr ? table : nullptr;
}

}  // namespace

AttentionBlocks rules_for(const AttentionOptions& options, int64_t width) {
  constexpr int64_t kNoWindow = int64_t{1} << 30;
  return {.causal = options.causal,
          .window = options.window > 0 ? std::min(options.window, kNoWindow) : kNoWindow,
          .scale = options.scale.value_or(1 / std::sqrt(width)),
          .dropout = options.dropout,
          .first_head = options.first_head};
}

void attend(const AttentionTensors& x, const AttentionBlocks& blocks) {
  if (const kernels::Table* table = attention_kernels(x)) {
    return table->attention(
        kernel_arguments(x, blocks, plan_tasks(blocks, x.q.size(1), x.k.size(1))));
  }
  const at::NoGradGuard no_grad;
  if (!vendor_attend(x, blocks)) plain_attend(x, blocks);
}

void attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                     const AttentionBlocks& blocks) {
  const auto& [q, k, v, out, log_sum_exp] = gradients;
  if (const kernels::Table* table = attention_kernels(x)) {
    return table->attention_backward(
        kernel_arguments(x, blocks, plan_tasks(blocks, x.q.size(1), x.k.size(1))),
        {heads(out), floats(log_sum_exp), heads(q), heads(k), heads(v)});
  }
  if (!vendor_attend_backward(x, gradients, blocks)) plain_attend_backward(x, gradients, blocks);
}

}  // namespace lambent::ops
