#include "lambent/ops/attention_blocks.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "lambent/kernels/runtime.h"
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

/// The ATen form of one block. Queries go a few at a time, so memory is linear in the length.
class PlainBlock {
 public:
  PlainBlock(const AttentionTensors& x, const AttentionBlocks& rules, const Document& block)
      : x_(x), rules_(rules), d_(block), group_(x.q.size(1) / x.k.size(1)) {}

  static void for_each(const AttentionTensors& x, const AttentionBlocks& blocks,
                       const auto& visit) {
    constexpr int64_t kMostScores = int64_t{1} << 26;
    for (const Document& whole : blocks.documents) {
      const int64_t step =
          std::max<int64_t>(kMostScores / std::max<int64_t>(whole.keys * x.q.size(1), 1), 1);
      for (int64_t done = 0; done < whole.queries && whole.keys > 0; done += step) {
        Document part = whole;
        part.first_query += done;
        part.position += done;
        part.queries = std::min(step, whole.queries - done);
        visit(PlainBlock(x, blocks, part));
      }
    }
  }

  void forward() const {
    const Tensor all = scores();
    const Tensor log_sum = queries_of(x_.log_sum_exp);
    const Tensor next = log_sum.logaddexp(all.logsumexp(-1));
    const Tensor kept = weights(log_sum.unsqueeze(-1), next);
    queries_of(x_.out).mul_(kept).add_(dropped(weights(all, next)).matmul(spread(x_.v)));
    log_sum.copy_(next);
  }

  void backward(const AttentionTensors& gradients) const {
    const Tensor of_out = wide(queries_of(gradients.out));
    const Tensor p = weights(scores(), queries_of(x_.log_sum_exp));
    Tensor delta = (of_out * queries_of(x_.out)).sum(-1);
    if (gradients.log_sum_exp.defined()) delta -= queries_of(gradients.log_sum_exp);
    const Tensor slope =
        p * (dropped(of_out.matmul(spread(x_.v).mT())) - delta.unsqueeze(-1)) * rules_.scale;
    const auto by_key_head = [&](const Tensor& y) { return y.unflatten(0, {-1, group_}).sum(1); };
    queries_of(gradients.q).add_(slope.matmul(spread(x_.k)));
    keys_of(gradients.k).add_(by_key_head(slope.mT().matmul(wide(queries_of(x_.q)))));
    keys_of(gradients.v).add_(by_key_head(dropped(p).mT().matmul(of_out)));
  }

 private:
  static Tensor wide(const Tensor& y) { return y.to(sum_type(y)); }
  Tensor queries_of(const Tensor& y) const {
    return y[d_.batch].narrow(1, d_.first_query, d_.queries);
  }
  Tensor keys_of(const Tensor& y) const { return y[d_.batch].narrow(1, d_.first_key, d_.keys); }
  Tensor spread(const Tensor& y) const { return wide(keys_of(y)).repeat_interleave(group_, 0); }

  Tensor scores() const {
    const auto index = x_.q.options().dtype(at::kLong);
    const Tensor ahead = at::arange(d_.keys, index) -
                         at::arange(d_.position, d_.position + d_.queries, index).unsqueeze(1);
    const Tensor hidden =
        (ahead <= -rules_.window) | (ahead >= (rules_.causal ? 1 : rules_.window));
    return wide(queries_of(x_.q))
        .matmul(spread(x_.k).mT())
        .mul_(rules_.scale)
        .masked_fill_(hidden, -INFINITY);
  }

  /// Zero for a query that has seen no key.
  static Tensor weights(const Tensor& scores, const Tensor& log_sum) {
    return (scores - log_sum.masked_fill(log_sum.isneginf(), 0).unsqueeze(-1)).exp_();
  }

  Tensor dropped(const Tensor& y) const {
    if (!rules_.dropout.on()) return y;
    const int64_t token = d_.batch * x_.q.size(2) + d_.first_query;
    Tensors masks;
    for (int64_t head = 0; head < y.size(0); ++head) {
      masks.push_back(rules_.dropout.factors({token, token + d_.queries}, rules_.first_head + head,
                                             {d_.key_position, d_.key_position + d_.keys}));
    }
    return y * at::stack(masks);
  }

  const AttentionTensors& x_;
  const AttentionBlocks& rules_;
  Document d_;
  int64_t group_;
};

/// `x` itself if it already holds sums, or else new ones, for the ATen form to add to.
Tensor as_sums(const Tensor& x, bool accumulate) {
  return accumulate ? x : x.new_zeros(x.sizes(), sum_type(x));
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
  if (const kernels::Table* table = kernels_for({x.q, x.k, x.v})) {
    return table->attention(
        kernel_arguments(x, blocks, plan_tasks(blocks, x.q.size(1), x.k.size(1))));
  }
  const at::NoGradGuard no_grad;
  AttentionTensors sums = x;
  sums.out = as_sums(x.out, blocks.accumulate);
  if (!blocks.accumulate) x.log_sum_exp.fill_(-INFINITY);
  PlainBlock::for_each(sums, blocks, [](const PlainBlock& block) { block.forward(); });
  x.out.copy_(sums.out);
}

void attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                     const AttentionBlocks& blocks) {
  const auto& [q, k, v, out, log_sum_exp] = gradients;
  if (const kernels::Table* table = kernels_for({x.q, x.k, x.v})) {
    return table->attention_backward(
        kernel_arguments(x, blocks, plan_tasks(blocks, x.q.size(1), x.k.size(1))),
        {heads(out), floats(log_sum_exp), heads(q), heads(k), heads(v)});
  }
  const bool add = blocks.accumulate;
  const AttentionTensors sums{as_sums(q, add), as_sums(k, add), as_sums(v, add), out, log_sum_exp};
  PlainBlock::for_each(x, blocks, [&](const PlainBlock& block) { block.backward(sums); });
  q.copy_(sums.q);
  k.copy_(sums.k);
  v.copy_(sums.v);
}

}  // namespace lambent::ops
