#include "lambent/nn/attention.h"

#include "lambent/ops/rotary.h"
#include "lambent/ops/slices.h"
#include "lambent/parallel/attention.h"
#include "lambent/parallel/grid.h"

namespace lambent::nn {

Attention::Attention(Store& store, AttentionOptions options)
    : options_(std::move(options)),
      mesh_(&store.mesh()),
      input_(store, options_.input),
      output_(store, options_.output, Linear::kContracts) {
  if (options_.query_norm.empty()) return;
  query_norm_.emplace(store, options_.query_norm, options_.head_width, options_.norm);
  key_norm_.emplace(store, options_.key_norm, options_.head_width, options_.norm);
}

Tensors Attention::project(const Tensor& x, bool copy_values) const {
  const Group& row = mesh_->columns;
  const auto& outputs = options_.input.outputs;
  const int64_t width = options_.head_width;
  std::vector<int64_t> widths;
  for (const auto& output : outputs) widths.push_back(row.part_of(output.width).size());
  Tensors parts = ops::split_columns(input_(x), widths, copy_values);
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t heads = outputs[i].width / width;
    if (heads % row.size() == 0) {
      parts[i] = parts[i].unflatten(1, {heads / row.size(), width});
      continue;
    }
    // Columns share a key head. Each has computed some of its features, so no weight is held twice.
    const Tensor all =
        parallel::gather_features(parts[i], outputs[i].width, row).unflatten(1, {heads, width});
    parts[i] = parallel::key_heads_for(all, outputs[0].width / width, row.size(),
                                       {row.rank(), row.rank() + 1});
  }
  return parts;
}

Tensor Attention::operator()(const Tensor& x, const Context& context, bool labelled_only) const {
  const bool rotates = context.angles.cos.defined();
  // Rotated queries and keys are new tensors; a view of the values would keep the old ones alive.
  const Tensors parts = project(x, /*copy_values=*/rotates);
  const auto heads = [&](const Tensor& part, const std::optional<Norm>& norm, bool rotate) {
    const Tensor y = (norm ? norm->each_head(part) : part).unsqueeze(0).transpose(1, 2);
    return rotate ? ops::rotary(y, context.angles.cos, context.angles.sin) : y;
  };
  const Tensor q = heads(parts[0], query_norm_, rotates);
  Tensor k = heads(parts[1], key_norm_, rotates);
  Tensor v = heads(parts[2], std::nullopt, false);
  if (context.cache != nullptr) std::tie(k, v) = context.cache->extend(this, k, v);

  const Batch& batch = context.batch;
  ops::AttentionOptions rules{options_.causal, options_.window, options_.scale, batch.documents};
  rules.first_head = mesh_->columns.rank() * q.size(1);
  if (batch.all_keys.defined())
    rules.dropout = {options_.dropout, batch.all_keys, options_.site, 0, batch.seed};
  const Tensor out = ops::attention(q, k, v, rules, batch.split, {mesh_->layout.sequence_mode}).out;
  const Tensor rows = out.transpose(1, 2).flatten(2).squeeze(0);
  return output_(labelled_only ? ops::select_rows(rows, batch.labelled) : rows);
}

}  // namespace lambent::nn
