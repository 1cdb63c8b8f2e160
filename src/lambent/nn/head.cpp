#include "lambent/nn/head.h"

#include <ATen/ops/index_select.h>
#include <ATen/ops/stack.h>

#include "lambent/ops/autograd.h"
#include "lambent/ops/cross_entropy.h"
#include "lambent/ops/matmul.h"

namespace lambent::nn {

Head::Score Head::score(const Tensor& x, const Batch& batch) const {
  const Tensor weight = weight_.acquire();
  const int64_t count = batch.labels.size(0);
  Tensor rows = pooled_empty({count, x.size(1)}, weight.options());
  at::index_select_out(rows, dense(x.detach(), weight.scalar_type()), 0, batch.labelled);

  Score score;
  ops::TokenLosses tokens;
  if (ops::wants_gradient(x)) {
    const Tensor of_rows = pooled_empty(rows.sizes(), x.options());
    weight_.add_gradient([&](const Tensor& target, bool accumulate) {
      tokens = ops::head_losses(rows, weight, batch.labels,
                                {.x = of_rows, .weight = target, .accumulate = accumulate});
    });
    score.gradient = pooled_empty(x.sizes(), x.options()).zero_();
    score.gradient.index_copy_(0, batch.labelled, of_rows);
  } else {
    tokens = ops::head_losses(rows, weight, batch.labels);
  }
  const Tensor loss = tokens.losses.sum(at::kDouble);
  score.totals = at::stack({loss, tokens.hits.sum(at::kDouble), loss.new_full({}, count),
                            loss.new_full({}, batch.size())});
  return score;
}

Tensor Head::logits(const Tensor& x) const {
  const Tensor weight = weight_.acquire();
  Tensor out = pooled_empty({x.size(0), weight.size(0)}, x.options().dtype(at::kFloat));
  ops::matmul_into(out, dense(x, weight.scalar_type()), weight.t());
  return out;
}

}  // namespace lambent::nn
