#include "lambent/nn/head.h"

#include <ATen/ops/stack.h>

#include "lambent/ops/cross_entropy.h"
#include "lambent/ops/matmul.h"
#include "lambent/parallel/grid.h"
#include "lambent/tensor/autograd.h"

namespace lambent::nn {

Head::Score Head::score(const Tensor& x, const Batch& batch) const {
  const Group& row = weight_.mesh().columns;
  const Tensor weight = weight_.acquire();
  const int64_t count = batch.labels.size(0);
  const Tensor bias = bias_.acquire();
  const Tensor rows = dense(x.detach(), weight.scalar_type());
  const Tensor loss = x.new_zeros({}, at::kDouble);
  const Tensor hits = loss.clone();
  parallel::PanelGather panels(rows, weight.size(1), row);
  const auto score_panel = [&](int64_t i, const ops::HeadGradients& gradients) {
    const ops::TokenLosses tokens =
        ops::head_losses(panels.take(i), weight, panels.of(batch.labels, i), gradients,
                         {row, row.part_of(classes_).begin, classes_}, bias);
    loss.add_(tokens.losses.sum());
    hits.add_(tokens.hits.sum());
  };
  Score score;
  if (ops::wants_gradient(x)) {
    parallel::PanelSum of_rows(count, weight.size(1), x.options(), row);
    const Tensor of_bias = bias_ ? bias.new_zeros(bias.sizes()) : Tensor();
    weight_.add_gradient([&](const Tensor& target, bool accumulate) {
      for (int64_t i = 0; i < panels.count(); ++i) {
        of_rows.add(i, [&](const Tensor& part) {
          score_panel(
              i, {.x = part, .weight = target, .accumulate = accumulate || i > 0, .bias = of_bias});
        });
      }
    });
    if (bias_) bias_.add_gradient(of_bias);
    score.gradient = of_rows.finish();
  } else {
    for (int64_t i = 0; i < panels.count(); ++i) score_panel(i, {});
  }
  score.totals = at::stack({loss, hits, loss.new_full({}, count), loss.new_full({}, batch.size())});
  return score;
}

Tensor Head::logits(const Tensor& x) const {
  const Group& row = weight_.mesh().columns;
  const Tensor weight = weight_.acquire();
  const Tensor out = pooled_empty({x.size(0), weight.size(0)}, x.options().dtype(at::kFloat));
  ops::matmul_into(out,
                   parallel::gather_features(dense(x, weight.scalar_type()), weight.size(1), row),
                   weight.t(), /*accumulate=*/false, bias_.acquire());
  return parallel::gather_features(out, classes_, row);
}

}  // namespace lambent::nn
