#include "lambent/nn/attention.h"

#include "lambent/ops/attention.h"
#include "lambent/ops/rotary.h"
#include "lambent/ops/split.h"

namespace lambent::nn {

Attention::Attention(Store& store, AttentionOptions options)
    : options_(std::move(options)), input_(store, options_.input), output_(store, options_.output) {
  if (options_.query_norm.empty()) return;
  query_norm_.emplace(store, options_.query_norm, options_.head_width, options_.norm);
  key_norm_.emplace(store, options_.key_norm, options_.head_width, options_.norm);
}

Tensor Attention::operator()(const Tensor& x, const Context& context) const {
  const bool rotates = context.angles.cos.defined();
  std::vector<int64_t> widths;
  for (const auto& output : options_.input.outputs) widths.push_back(output.width);
  // Rotated queries and keys are new tensors; a view of the values would keep the old ones alive.
  const Tensors parts = ops::split_columns(input_(x), widths, /*copy=*/rotates);

  const auto heads = [&](const Tensor& part, const std::optional<Norm>& norm, bool rotate) {
    const Tensor split = part.unflatten(1, {-1, options_.head_width}).unsqueeze(0);
    const Tensor y = (norm ? (*norm)(split) : split).transpose(1, 2);
    return rotate ? ops::rotary(y, context.angles.cos, context.angles.sin) : y;
  };
  const Tensor q = heads(parts[0], query_norm_, rotates);
  Tensor k = heads(parts[1], key_norm_, rotates);
  Tensor v = heads(parts[2], std::nullopt, false);
  if (context.cache != nullptr) std::tie(k, v) = context.cache->extend(this, k, v);

  const Tensor out =
      ops::attention(q, k, v,
                     {.causal = options_.causal,
                      .window = options_.window,
                      .scale = options_.scale,
                      .documents = context.batch.documents,
                      .dropout = context.batch.dropout(options_.dropout, options_.site)})
          .out;
  return output_(out.transpose(1, 2).flatten(2).squeeze(0));
}

}  // namespace lambent::nn
