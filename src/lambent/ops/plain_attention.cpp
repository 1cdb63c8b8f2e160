#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "lambent/ops/attention_forms.h"

namespace lambent::ops {
namespace {

using kernels::Document;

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
      masks.push_back(rules_.dropout.kept({token, token + d_.queries}, rules_.first_head + head,
                                          {d_.key_position, d_.key_position + d_.keys}));
    }
    return (y * at::stack(masks)).div_(1 - rules_.dropout.probability);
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

void plain_attend(const AttentionTensors& x, const AttentionBlocks& blocks) {
  AttentionTensors sums = x;
  sums.out = as_sums(x.out, blocks.accumulate);
  if (!blocks.accumulate) x.log_sum_exp.fill_(-INFINITY);
  PlainBlock::for_each(sums, blocks, [](const PlainBlock& block) { block.forward(); });
  x.out.copy_(sums.out);
}

void plain_attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                           const AttentionBlocks& blocks) {
  const auto& [q, k, v, out, log_sum_exp] = gradients;
  const bool add = blocks.accumulate;
  const AttentionTensors sums{as_sums(q, add), as_sums(k, add), as_sums(v, add), out, log_sum_exp};
  PlainBlock::for_each(x, blocks, [&](const PlainBlock& block) { block.backward(sums); });
  q.copy_(sums.q);
  k.copy_(sums.k);
  v.copy_(sums.v);
}

}  // namespace lambent::ops
