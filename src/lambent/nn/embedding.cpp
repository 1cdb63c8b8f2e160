#include "lambent/nn/embedding.h"

#include <ATen/ops/index_select.h>

#include "lambent/ops/autograd.h"

namespace lambent::nn {

Embedding::Embedding(Store& store, const EmbeddingOptions& options)
    : weight_(store.declare({.name = options.name + ".weight",
                             .rows = options.rows,
                             .columns = options.width,
                             .deviation = static_cast<float>(options.deviation),
                             .zero_row = options.padding})),
      padding_(options.padding) {}

Tensor Embedding::operator()(const Tensor& ids) const {
  const Tensor table = weight_.acquire();
  Tensor rows = pooled_empty({ids.size(0), table.size(1)}, table.options());
  at::index_select_out(rows, table, 0, ids);
  const auto backward = [*this, ids](const Tensors& /*saved*/, const Tensors& given) {
    weight_.add_gradient(
        [padding = padding_, ids, rows = given[0]](const Tensor& target, bool accumulate) {
          if (!accumulate) target.zero_();
          const Tensor kept = padding ? target[*padding].clone() : Tensor();
          target.index_add_(0, ids, rows);
          if (padding) target[*padding].copy_(kept);
        });
    return Tensors{};
  };
  return ops::attach_backward({weight_.anchor()}, {dense(rows, at::kFloat)}, {}, backward)[0];
}

}  // namespace lambent::nn
