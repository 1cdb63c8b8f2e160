#include "lambent/models/transformer.h"

#include <cmath>

#include "lambent/base/error.h"

namespace lambent::models {
namespace {

std::string in_block(const TransformerConfig& c, int64_t layer, const std::string& name) {
  return name.empty() ? name : concat(c.names.body, c.names.blocks, ".", layer, ".", name);
}

nn::AttentionOptions attention_options(const TransformerConfig& c, int64_t layer) {
  const auto name = [&](const std::string& part) { return in_block(c, layer, part); };
  const int64_t queries = c.heads * c.head_width;
  const int64_t keys = c.key_heads * c.head_width;
  // Then the keys' bias adds the same to all scores of a query, which the softmax ignores.
  const bool shifts_all_scores = !c.rotary && c.names.key_norm.empty();
  return {.input = c.linear({{name(c.names.query), queries},
                             {name(c.names.key), keys, shifts_all_scores},
                             {name(c.names.value), keys}},
                            c.width, c.qkv_bias),
          .output = c.linear({{name(c.names.attention_out), c.width}}, queries,
                             c.attention_out_bias, c.residual_scaling),
          .head_width = c.head_width,
          .causal = c.objective == Objective::next_token,
          .window = c.windows[layer],
          .scale = (c.scale_by_width ? 1 / std::sqrt(c.head_width) : 1) /
                   static_cast<double>(c.scale_by_depth ? layer + 1 : 1),
          .dropout = c.attention_dropout,
          .site = first_site(layer) + 2,
          .query_norm = name(c.names.query_norm),
          .key_norm = name(c.names.key_norm),
          .norm = c.norm};
}

nn::MlpOptions mlp_options(const TransformerConfig& c, int64_t layer) {
  std::vector<nn::LinearOptions::Output> hidden;
  for (const std::string& name : {c.names.gate, c.names.up}) {
    if (!name.empty()) hidden.push_back({in_block(c, layer, name), c.mlp_width});
  }
  return {.input = c.linear(hidden, c.width, c.mlp_bias),
          .output = c.linear({{in_block(c, layer, c.names.down), c.width}}, c.mlp_width, c.mlp_bias,
                             c.residual_scaling),
          .activation = c.activation};
}

}  // namespace

Block::Block(Store& store, const TransformerConfig& c, int64_t layer)
    : pre_norm_(c.pre_norm),
      last_(layer + 1 == c.layers),
      dropout_(c.residual_dropout.value_or(0)),
      site_(first_site(layer)),
      attention_norm_(store, in_block(c, layer, c.names.attention_norm), c.width, c.norm),
      attention_(store, attention_options(c, layer)),
      mlp_norm_(store, in_block(c, layer, c.names.mlp_norm), c.width, c.norm),
      mlp_(store, mlp_options(c, layer)) {}

nn::Stream Block::operator()(nn::Stream x, const nn::Context& context) const {
  const nn::Batch& batch = context.batch;
  const Tensor attended = attention_(pre_norm_ ? attention_norm_(x) : x.settled(), context, last_);
  if (last_) x.keep(batch.labelled);
  x.add(attended, batch.dropout(dropout_, site_, last_));
  if (!pre_norm_) attention_norm_.replace(x);
  x.add(mlp_(pre_norm_ ? mlp_norm_(x) : x.settled()), batch.dropout(dropout_, site_ + 1, last_));
  if (!pre_norm_) mlp_norm_.replace(x);
  return x;
}

Transformer::Transformer(Store& store, TransformerConfig config)
    : config_(std::move(config)), mesh_(&store.mesh()) {
  const TransformerConfig& c = config_;
  const Range mine = mesh_->layout.blocks(mesh_->stage, c.layers);
  // Every stage declares all, so that the ranks agree on the list of tensors.
  store.declare_here(mesh_->stage == 0);
  stem_.emplace(store, c);
  if (c.rotary) rotary_.emplace(*c.rotary, c.head_width, store.options().device);
  for (int64_t layer = 0; layer < c.layers; ++layer) {
    const bool here = layer >= mine.begin && layer < mine.end;
    store.declare_here(here);
    Block block(store, c, layer);
    if (here) blocks_.push_back(std::move(block));
  }
  store.declare_here(mesh_->last_stage());
  readout_.emplace(store, c);

  const LogicalTensor weight{.name = c.names.head,
                             .rows = c.outputs(),
                             .columns = c.embedding_width,
                             .deviation = static_cast<float>(c.deviation)};
  const LogicalTensor bias{.name = c.names.head_bias, .rows = c.outputs(), .vector = true};
  head_ = {(c.tied ? stem_->embedding() : store.declare(weight)).for_head(c.tied),
           bias.name.empty() ? Parameter() : store.declare(bias), c.outputs()};
}

std::vector<int64_t> Transformer::input_shape(const nn::Batch& batch) const {
  return {blocks_.empty() ? batch.labels.size(0) : batch.size(),
          mesh_->columns.part_of(config_.width).size()};
}

Tensor Transformer::features(const nn::Batch& batch, const ForwardOptions& options,
                             const Tensor& input) const {
  const nn::Context context{batch, rotary_ ? (*rotary_)(batch.positions) : nn::Angles{},
                            options.cache};
  nn::Stream x = mesh_->stage == 0 ? (*stem_)(batch) : nn::Stream{input};
  for (const Block& block : blocks_) {
    const auto run = [&block, context](nn::Stream input) {
      return block(std::move(input), context);
    };
    x = options.recompute ? nn::recompute(run, x) : run(std::move(x));
  }
  return mesh_->last_stage() ? (*readout_)(std::move(x), batch) : x.settled();
}

}  // namespace lambent::models
