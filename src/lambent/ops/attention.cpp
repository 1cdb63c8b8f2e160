#include "lambent/ops/attention.h"

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/ops/attention_blocks.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

std::vector<kernels::Document> list_documents(const Tensor& q, const Tensor& k,
                                              const std::vector<int64_t>& starts) {
  const int64_t length = q.size(2);
  std::vector<kernels::Document> documents;
  for (int64_t row = 0; row < q.size(0); ++row) {
    if (starts.empty()) {
      documents.push_back({row, 0, length, 0, k.size(2), k.size(2) - length});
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

AttentionBlocks whole_blocks(const Tensor& q, const Tensor& k, const AttentionOptions& options) {
  AttentionBlocks blocks = rules_for(options, q.size(3));
  blocks.documents = list_documents(q, k, options.documents);
  blocks.accumulate = false;
  return blocks;
}

Tensors gradients(const Tensors& saved, const Tensors& given, const AttentionBlocks& blocks) {
  const auto like = [&](size_t i) { return empty_heads(saved[i].sizes(), saved[i].options()); };
  const auto rows = [&](size_t i) { return with_dense_rows(saved[i]); };
  const AttentionTensors of{like(0), like(1), like(2),
                            given[0].defined() ? with_dense_rows(given[0]) : like(3).zero_(),
                            dense(given[1])};
  attend_backward({rows(0), rows(1), rows(2), rows(3), dense(saved[4])}, of, blocks);
  return {of.q, of.k, of.v};
}

}  // namespace

void check_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options, int64_t tokens) {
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
  options.dropout.check(q, tokens);
  const auto& starts = options.documents;
  if (starts.empty()) return;
  require(q.size(2) == k.size(2), "attention: packed documents need as many keys as queries.");
  require(std::ranges::is_sorted(starts) && starts.front() >= 0 && starts.back() <= tokens,
          "attention: document starts must ascend from 0 to at most ", tokens, ".");
}

AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v,
                          const AttentionOptions& options) {
  check_attention(q, k, v, options, q.dim() == 4 ? q.size(0) * q.size(2) : 0);
  const AttentionBlocks blocks = whole_blocks(q, k, options);
  const AttentionTensors x{with_dense_rows(q), with_dense_rows(k), with_dense_rows(v),
                           empty_heads(q.sizes(), q.options()),
                           pooled_empty(q.sizes().slice(0, 3), q.options().dtype(sum_type(q)))};
  attend(x, blocks);

  const auto backward = [blocks](const Tensors& saved, const Tensors& given) {
    return gradients(saved, given, blocks);
  };
  const Tensors results = attach_backward({q, k, v}, {x.out, x.log_sum_exp},
                                          {x.q, x.k, x.v, x.out, x.log_sum_exp}, backward);
  return {results[0], results[1]};
}

Tensors attention_backward(const Tensors& saved, const Tensors& given,
                           const AttentionOptions& options) {
  return gradients(saved, given, whole_blocks(saved[0], saved[1], options));
}

}  // namespace lambent::ops
