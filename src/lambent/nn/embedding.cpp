#include "lambent/nn/embedding.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/index_select.h>

#include "lambent/parallel/grid.h"
#include "lambent/tensor/autograd.h"

namespace lambent::nn {

Embedding::Embedding(Store& store, const EmbeddingOptions& options)
    : row_(options.by_features ? Group() : store.mesh().columns),
      rows_(row_.part_of(options.rows)) {
  const size_t tensor = store.add_tensor({.name = options.name,
                                          .rows = options.rows,
                                          .columns = options.width,
                                          .shape = options.shape,
                                          .deviation = static_cast<float>(options.deviation),
                                          .zero_row = options.padding});
  const Range features =
      options.by_features ? store.mesh().columns.part_of(options.width) : Range{0, options.width};
  weight_ = store.declare({{tensor, {rows_, features}}});
  if (options.padding >= rows_.begin && options.padding < rows_.end)
    padding_ = *options.padding - rows_.begin;
}

Tensor Embedding::operator()(const Tensor& ids) const {
  const Group& row = row_;
  const Tensor table = weight_.acquire();
  // Each column looks up the ids that it holds, and adds zeros for the others.
  const Tensor local = row.alone() ? ids : (ids - rows_.begin).clamp_(0, rows_.size() - 1);
  const Tensor foreign = row.alone() ? Tensor() : (local + rows_.begin != ids).unsqueeze(1);
  const auto own_only = [foreign](const Tensor& rows, const parallel::Panels& panels, int64_t i) {
    return foreign.defined() ? rows.masked_fill_(panels.of(foreign, i), 0) : rows;
  };
  parallel::PanelSum sum(ids.size(0), table.size(1), table.options(), row);
  for (int64_t i = 0; i < sum.count(); ++i) {
    sum.add(i, [&](Tensor rows) {
      own_only(at::index_select_out(rows, table, 0, sum.of(local, i)), sum, i);
    });
  }

  const auto backward = [=, *this](const Tensors& /*saved*/, const Tensors& given) {
    weight_.add_gradient([=, *this](const Tensor& target, bool accumulate) {
      if (!accumulate) target.zero_();
      const Tensor kept = padding_ ? target[*padding_].clone() : Tensor();
      parallel::PanelGather panels(given[0], target.size(1), row_);
      for (int64_t i = 0; i < panels.count(); ++i)
        target.index_add_(0, panels.of(local, i), own_only(panels.take(i), panels, i));
      if (padding_) target[*padding_].copy_(kept);
    });
    return Tensors{};
  };
  return ops::attach_backward({weight_.anchor()}, {dense(sum.finish(), at::kFloat)}, {},
                              backward)[0];
}

}  // namespace lambent::nn
