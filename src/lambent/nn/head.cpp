#include "lambent/nn/head.h"

#include <ATen/ops/index_select.h>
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
  Tensor rows = pooled_empty({count, x.size(1)}, weight.options());
  at::index_select_out(rows, dense(x.detach(), weight.scalar_type()), 0, batch.labelled);

  const Tensor loss = x.new_zeros({}, at::kDouble);
  const Tensor hits = loss.clone();
  parallel::PanelGather panels(rows, weight.size(1), row);
  const auto score_panel = [&](int64_t i, const ops::HeadGradients& gradients) {
    const ops::TokenLosses tokens =
        ops::head_losses(panels.take(i), weight, panels.of(batch.labels, i), gradients,
                         {row, row.part_of(classes_).begin});
    loss.add_(tokens.losses.sum());
    hits.add_(tokens.hits.sum());
  };
  Score score;
  if (ops::wants_gradient(x)) {
    parallel::PanelSum of_rows(count, weight.size(1), x.options(), row);
    weight_.add_gradient([&](const Tensor& target, bool accumulate) {
      for (int64_t i = 0; i < panels.count(); ++i) {
        of_rows.add(i, [&](const Tensor& part) {
          score_panel(i, {.x = part, .weight = target, .accumulate = accumulate || i > 0});
        });
      }
    });
    score.gradient = pooled_empty(x.sizes(), x.options()).zero_();
    score.gradient.index_copy_(0, batch.labelled, of_rows.finish());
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
                   weight.t());
  return parallel::gather_features(out, classes_, row);
}

}  // namespace lambent::nn
