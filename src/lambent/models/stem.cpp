#include "lambent/models/stem.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

namespace lambent::models {

Stem::Stem(Store& store, const TransformerConfig& c)
    : dropout_(c.embedding_dropout.value_or(0)), position_offset_(c.position_offset) {
  const auto name = [&](const std::string& part) { return c.names.body + part; };
  const auto small_table = [&](const std::string& part, int64_t rows) {
    return nn::EmbeddingOptions{.name = name(part),
                                .rows = rows,
                                .width = c.width,
                                .deviation = c.deviation,
                                .by_features = true};
  };
  if (c.image) {
    const ImageShape& image = *c.image;
    patch_values_ = store.mesh().columns.part_of(image.patch_values());
    nn::LinearOptions projection =
        c.linear({{name(c.names.patches), c.width}}, image.patch_values(), true);
    projection.shape = {c.width, image.channels, image.patch_height, image.patch_width};
    patches_.emplace(store, projection);
    class_token_ = store.declare({.name = name(c.names.class_token),
                                  .rows = c.width,
                                  .vector = true,
                                  .shape = {1, 1, c.width},
                                  .deviation = static_cast<float>(c.deviation)});
  } else {
    tokens_.emplace(store, nn::EmbeddingOptions{name(c.names.tokens) + ".weight", c.vocabulary,
                                                c.embedding_width, c.deviation, c.padding});
  }
  if (c.embedding_width != c.width) {
    project_in_.emplace(store,
                        c.linear({{name(c.names.project_in), c.width}}, c.embedding_width, false));
  }
  if (!c.rotary) {
    nn::EmbeddingOptions positions = small_table(c.names.positions, c.context + c.position_offset);
    if (c.image) positions.shape = {1, c.context, c.width};
    positions_.emplace(store, positions);
  }
  if (c.token_types > 0)
    types_.emplace(store, small_table(c.names.types + ".weight", c.token_types));
  if (!c.names.embedding_norm.empty())
    norm_.emplace(store, name(c.names.embedding_norm), c.width, c.norm);
}

Tensor Stem::embed_patches(const nn::Batch& batch) const {
  const Tensor values =
      batch.patches.defined()
          ? batch.patches.slice(1, patch_values_.begin, patch_values_.end)
          : at::empty({0, patch_values_.size()}, batch.positions.options().dtype(at::kFloat));
  // The class token's row of the patches is zero.
  const Tensor offsets =
      at::where((batch.positions == 0).unsqueeze(1), class_token_.tracked(), patches_->bias());
  return offsets.add_(patches_->without_bias(values));
}

nn::Stream Stem::operator()(const nn::Batch& batch) const {
  Tensor x = tokens_ ? (*tokens_)(batch.tokens) : embed_patches(batch);
  if (project_in_) x = (*project_in_)(x);
  if (positions_) x = (*positions_)(batch.positions.add(position_offset_)).add_(x);
  if (types_) x.add_((*types_)(batch.types));
  if (norm_) {
    nn::Stream sum{.sum = x};
    norm_->replace(sum);
    x = sum.sum;
  }
  return {.branch = x, .dropout = batch.dropout(dropout_, 0)};
}

}  // namespace lambent::models
