#include "lambent/ops/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "lambent/base/error.h"
#include "lambent/kernels/runtime.h"
#include "lambent/ops/autograd.h"
#include "lambent/ops/kernel_arguments.h"

namespace lambent::ops {
namespace {

using kernels::Document;

constexpr int64_t kNoWindow = int64_t{1} << 30;

/// The options, resolved for one call.
struct Problem {
  std::vector<Document> documents;
  bool causal;
  int64_t window;
  double scale;
  Dropout dropout;
};

void check(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  require(q.dim() == 4 && k.dim() == 4 && k.sizes() == v.sizes() && q.size(0) == k.size(0) &&
              q.size(3) == k.size(3) && q.size(3) > 0,
          "attention: q must be [batch, heads, length, width], and k and v both [batch, key heads, "
          "keys, width]; got ",
          q.sizes(), ", ", k.sizes(), " and ", v.sizes(), ".");
  require(k.size(1) > 0 && q.size(1) % k.size(1) == 0, "attention: the ", k.size(1),
          " key heads must divide the ", q.size(1), " query heads.");
  require(q.is_floating_point() && q.dtype() == k.dtype() && q.dtype() == v.dtype(),
          "attention: q, k and v need one floating-point type; got ", q.dtype(), ", ", k.dtype(),
          " and ", v.dtype(), ".");
  require(options.window >= 0, "attention: the window cannot be ", options.window, ".");
  require(options.scale.value_or(1) > 0, "attention: the scale must be positive.");
  const int64_t tokens = q.size(0) * q.size(2);
  options.dropout.check(tokens);
  const auto& starts = options.documents;
  if (starts.empty()) return;
  require(q.size(2) == k.size(2), "attention: packed documents need as many keys as queries.");
  require(std::ranges::is_sorted(starts) && starts.front() >= 0 && starts.back() <= tokens,
          "attention: document starts must ascend from 0 to at most ", tokens, ".");
}

std::vector<Document> list_documents(const Tensor& q, const Tensor& k,
                                     const std::vector<int64_t>& starts) {
  const int64_t length = q.size(2);
  std::vector<Document> documents;
  for (int64_t row = 0; row < q.size(0); ++row) {
    if (starts.empty()) {
      documents.push_back({row, 0, length, 0, k.size(2)});
      continue;
    }
    for (int64_t first = 0; first < length;) {
      const auto next = std::ranges::upper_bound(starts, row * length + first);
      const int64_t end = next == starts.end() ? length : std::min(length, *next - row * length);
      documents.push_back({row, first, end - first, first, end - first});
      first = end;
    }
  }
  return documents;
}

AttentionResult plain_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                const Problem& problem) {
  const int64_t heads = q.size(1);
  const at::ScalarType wide = sum_type(q);
  const auto index = q.options().dtype(at::kLong);
  Tensors outs{q.new_empty({heads, 0, q.size(3)})};
  Tensors log_sums{q.new_empty({heads, 0}, wide)};
  for (const Document& d : problem.documents) {
    const auto keys_of = [&](const Tensor& x) {
      return x[d.batch].narrow(1, d.first_key, d.keys).repeat_interleave(heads / k.size(1), 0);
    };
    const Tensor queries = q[d.batch].narrow(1, d.first_query, d.queries);
    const Tensor ahead =
        at::arange(d.keys, index) - at::arange(d.keys - d.queries, d.keys, index).unsqueeze(1);
    const Tensor hidden =
        (ahead <= -problem.window) | (ahead >= (problem.causal ? 1 : problem.window));
    const Tensor blind = hidden.all(1, /*keepdim=*/true);
    const Tensor scores = (queries.to(wide).matmul(keys_of(k).to(wide).mT()) * problem.scale)
                              .masked_fill(hidden & ~blind, -INFINITY);
    Tensor weights = scores.softmax(-1) * ~blind;
    if (problem.dropout.on()) {
      const int64_t token = d.batch * q.size(2) + d.first_query;
      Tensors masks;
      for (int64_t head = 0; head < heads; ++head) {
        masks.push_back(problem.dropout.factors({token, token + d.queries}, head, {0, d.keys}));
      }
      weights = weights * at::stack(masks);
    }
    outs.push_back(weights.to(q.scalar_type()).matmul(keys_of(v)));
    log_sums.push_back(scores.logsumexp(-1).masked_fill(blind.squeeze(1), -INFINITY));
  }
  const auto join = [&](const Tensors& parts) {
    return at::cat(parts, 1).unflatten(1, {q.size(0), q.size(2)}).transpose(0, 1);
  };
  return {join(outs), join(log_sums)};
}

/// One task for each document and key head, longest first. Those that would keep the other threads
/// waiting are cut into parts, each of which costs a copy of the keys.
std::vector<kernels::AttentionTask> plan_tasks(const Problem& problem, int64_t heads,
                                               int64_t key_heads) {
  const auto cost = [&](const Document& d) { return d.queries * std::min(d.keys, problem.window); };
  std::vector<Document> documents = problem.documents;
  std::ranges::stable_sort(documents, std::greater{}, cost);
  int64_t total = 0;
  for (const Document& d : documents) total += cost(d) * key_heads;
  const int64_t threads = kernels::thread_count();
  const int64_t fair = std::max<int64_t>(threads > 1 ? ceil_div(total, 3 * threads) : total, 1);

  std::vector<kernels::AttentionTask> tasks;
  for (const Document& d : documents) {
    const int64_t blocks = ceil_div(d.queries, kernels::kQueryBlock) * (heads / key_heads);
    const int64_t parts =
        std::max<int64_t>(std::min({ceil_div(cost(d), fair), blocks, threads}), 1);
    for (int64_t head = 0; head < key_heads; ++head) {
      for (int64_t part = 0; part < parts; ++part) tasks.push_back({d, head, part, parts});
    }
  }
  return tasks;
}

/// `tensors` are q, k, v, out and log_sum_exp.
kernels::Attention kernel_arguments(const Tensors& tensors, const Problem& problem,
                                    const std::vector<kernels::AttentionTask>& tasks) {
  const Tensor& q = tensors[0];
  return {.tasks = tasks.data(),
          .task_count = std::ssize(tasks),
          .heads = q.size(1),
          .key_heads = tensors[1].size(1),
          .length = q.size(2),
          .width = q.size(3),
          .scale = static_cast<float>(problem.scale),
          .causal = problem.causal,
          .window = problem.window,
          .dropout = problem.dropout.for_kernel(),
          .q = heads(q),
          .k = heads(tensors[1]),
          .v = heads(tensors[2]),
          .out = heads(tensors[3]),
          .log_sum_exp = floats(tensors[4])};
}

}  // namespace

AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v,
                          const AttentionOptions& options) {
  check(q, k, v, options);
  const Problem problem{
      .documents = list_documents(q, k, options.documents),
      .causal = options.causal,
      .window = options.window > 0 ? std::min(options.window, kNoWindow) : kNoWindow,
      .scale = options.scale.value_or(1 / std::sqrt(q.size(3))),
      .dropout = options.dropout};
  const kernels::Table* table = kernels_for({q, k, v});
  if (table == nullptr) return plain_attention(q, k, v, problem);

  const auto tasks = plan_tasks(problem, q.size(1), k.size(1));
  const Tensors tensors{with_dense_rows(q), with_dense_rows(k), with_dense_rows(v),
                        empty_heads(q.sizes(), q.options()),
                        pooled_empty(q.sizes().slice(0, 3), at::kFloat)};
  table->attention(kernel_arguments(tensors, problem, tasks));

  const auto backward = [table, problem, tasks](const Tensors& saved, const Tensors& given) {
    const auto like = [&](size_t i) { return empty_heads(saved[i].sizes(), saved[i].options()); };
    const Tensor out = given[0].defined() ? with_dense_rows(given[0]) : like(3).zero_();
    const Tensor log_sum_exp = dense(given[1]);
    Tensors result{like(0), like(1), like(2)};
    table->attention_backward(
        kernel_arguments(saved, problem, tasks),
        {heads(out), floats(log_sum_exp), heads(result[0]), heads(result[1]), heads(result[2])});
    return result;
  };
  const Tensors results = attach_backward({q, k, v}, {tensors[3], tensors[4]}, tensors, backward);
  return {results[0], results[1]};
}

}  // namespace lambent::ops
