// From blocks to as few calls of the vendor's kernels as their masks allow.

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <span>

#include "lambent/base/error.h"
#include "lambent/ops/attention_forms.h"
#include "lambent/ops/vendor_kernels.h"
#include "lambent/tensor/device.h"

namespace lambent::ops {
namespace {

using kernels::Document;
using Documents = std::span<const Document>;

/// The queries or the keys of some documents, among tensors of [batch, heads, length, width].
/// Documents in several rows of the batch cover those rows.
class Tokens {
 public:
  Tokens(Documents documents, int64_t Document::* first, int64_t Document::* count,
         const VendorCall& call, at::Device device)
      : rows_{documents.front().batch, documents.back().batch + 1},
        span_{documents.front().*first, documents.back().*first + documents.back().*count},
        sequences_(call.packed ? 1 : std::ssize(documents)) {
    int64_t total = 0;
    for (const Document& d : documents) total += d.*count;
    if (total == rows_.size() * span_.size()) return;
    std::vector<int64_t> places;
    for (const Document& d : documents) {
      for (int64_t i = 0; i < d.*count; ++i) places.push_back(d.*first + i - span_.begin);
    }
    places_ = upload(at::tensor(places), device);
  }

  /// As a call takes them.
  Tensor take(const Tensor& x) const {
    const Tensor tokens = places_.defined() ? around(x).index_select(1, places_) : around(x);
    return tokens.reshape({sequences_, -1, x.size(1), x.size(3)});
  }

  void put(const Tensor& x, const Tensor& values) const {
    const Tensor tokens = in_rows(values);
    places_.defined() ? around(x).index_copy_(1, places_, tokens) : around(x).copy_(tokens);
  }

  /// put(), for an x that nothing else refers to yet. It takes the values' memory if they fill it.
  void give(const Tensor& x, const Tensor& values) const {
    const Tensor whole = in_rows(values).transpose(1, 2);
    const bool fills = whole.sizes() == x.sizes() && whole.strides() == x.strides();
    if (fills) x.set_(whole);
    if (!fills) put(x, values);
  }

  void add(const Tensor& x, const Tensor& values) const {
    const Tensor tokens = in_rows(values);
    places_.defined() ? around(x).index_add_(1, places_, tokens.to(x.scalar_type()))
                      : around(x).add_(tokens);
  }

 private:
  Tensor around(const Tensor& x) const {
    return x.transpose(1, 2).slice(0, rows_.begin, rows_.end).slice(1, span_.begin, span_.end);
  }
  Tensor in_rows(const Tensor& values) const {
    return values.reshape({rows_.size(), -1, values.size(2), values.size(3)});
  }

  Range rows_, span_;
  int64_t sequences_;
  Tensor places_;  // within the span, if they leave gaps
};

/// The kernels put the last query at the last key, and have one mask for all documents.
bool set_mask(VendorCall& call, Documents documents, const AttentionBlocks& rules) {
  const int64_t reach = rules.causal ? 0 : rules.window - 1;
  const bool hides_behind = std::ranges::any_of(
      documents, [&](const Document& d) { return d.position + d.queries > rules.window; });
  const bool hides_ahead = std::ranges::any_of(
      documents, [&](const Document& d) { return d.keys - 1 - d.position > reach; });
  if (!hides_behind && !hides_ahead) return true;
  const auto shift_of = [](const Document& d) { return d.position - (d.keys - d.queries); };
  const int64_t shift = shift_of(documents[0]);
  if (hides_behind) call.behind = rules.window - 1 - shift;
  if (hides_ahead) call.ahead = reach + shift;
  return (!hides_behind || call.behind >= 0) && (!hides_ahead || call.ahead >= 0) &&
         std::ranges::all_of(documents, [&](const Document& d) {
           return shift_of(d) == shift && d.queries <= d.keys;
         });
}

struct PlannedCall {
  VendorCall call;
  Tokens queries, keys;
};

std::optional<PlannedCall> plan_call(const Tensor& q, Documents documents,
                                     const AttentionBlocks& rules) {
  VendorCall call{.scale = rules.scale, .dropout = rules.dropout.probability};
  Key seed = Key(rules.dropout.seed).at(rules.dropout.site).at(rules.first_head);
  for (const Document& d : documents) {
    if (d.queries == 0 || d.keys == 0) return {};
    for (const auto& [side, count] : {std::pair(&call.queries, d.queries), {&call.keys, d.keys}}) {
      side->starts.push_back(side->starts.back() + static_cast<int32_t>(count));
      side->longest = std::max(side->longest, count);
    }
    call.packed = call.packed || d.queries != documents[0].queries || d.keys != documents[0].keys;
    seed = seed.at(d.batch).at(d.first_query).at(d.position).at(d.key_position);
  }
  call.seed = seed.bits();
  if (!set_mask(call, documents, rules) || !call.choose_kernel(q)) return {};
  return PlannedCall{call,
                     {documents, &Document::first_query, &Document::queries, call, q.device()},
                     {documents, &Document::first_key, &Document::keys, call, q.device()}};
}

/// One call, or else one for each document, or else none.
std::vector<PlannedCall> plan_calls(const Tensor& q, const AttentionBlocks& blocks) {
  if (!is_card(q.device()) || q.numel() == 0) return {};
  if (auto whole = plan_call(q, blocks.documents, blocks)) return {std::move(*whole)};
  std::vector<PlannedCall> calls;
  for (const Document& document : blocks.documents) {
    auto one = plan_call(q, {&document, 1}, blocks);
    if (!one) return {};
    calls.push_back(std::move(*one));
  }
  return calls;
}

}  // namespace

bool vendor_attend(const AttentionTensors& x, const AttentionBlocks& blocks) {
  const std::vector<PlannedCall> calls = plan_calls(x.q, blocks);
  const Tensor log_sums = x.log_sum_exp.unsqueeze(3);
  for (const auto& [call, queries, keys] : calls) {
    const Tensors own = call.forward(queries.take(x.q), keys.take(x.k), keys.take(x.v));
    if (!blocks.accumulate) {
      queries.give(x.out, own[0]);
      queries.put(log_sums, own[1]);
      continue;
    }
    const Tensor both = queries.take(log_sums).logaddexp(own[1]);
    queries.put(x.out, queries.take(x.out).lerp(own[0].to(both.dtype()), (own[1] - both).exp_()));
    queries.put(log_sums, both);
  }
  return !calls.empty();
}

bool vendor_attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                            const AttentionBlocks& blocks) {
  const std::vector<PlannedCall> calls = plan_calls(x.q, blocks);
  if (gradients.log_sum_exp.defined()) {
    require(calls.empty() || !blocks.dropout.on(),
            "attention: on a card, with dropout in 16 bits, the log-sum-exp takes no gradient; "
            "detach it, or use fp32.");
    return false;
  }
  for (const auto& [call, queries, keys] : calls) {
    const Tensors own =
        call.backward({queries.take(x.q), keys.take(x.k), keys.take(x.v), queries.take(x.out),
                       queries.take(x.log_sum_exp.unsqueeze(3))},
                      queries.take(gradients.out));
    const auto deliver = blocks.accumulate ? &Tokens::add : &Tokens::give;
    (queries.*deliver)(gradients.q, own[0]);
    (keys.*deliver)(gradients.k, own[1]);
    (keys.*deliver)(gradients.v, own[2]);
  }
  return !calls.empty();
}

}  // namespace lambent::ops
