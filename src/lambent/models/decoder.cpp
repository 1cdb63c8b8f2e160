#include "lambent/models/decoder.h"

#include <cmath>

#include "lambent/base/error.h"

namespace lambent::models {
namespace {

// Dropout sites: 0 is the embedding's, and each block has three.
uint32_t first_site(int64_t layer) { return 1 + 3 * layer; }

std::string in_block(const DecoderConfig& c, int64_t layer, const std::string& name) {
  return name.empty() ? name : concat(c.names.body, c.names.blocks, ".", layer, ".", name);
}

nn::LinearOptions linear(const DecoderConfig& c, std::vector<nn::LinearOptions::Output> outputs,
                         int64_t inputs, bool bias, double scaling = 1) {
  return {std::move(outputs), inputs, bias, c.transposed_weights, c.deviation * scaling};
}

nn::AttentionOptions attention_options(const DecoderConfig& c, int64_t layer) {
  const auto name = [&](const std::string& part) { return in_block(c, layer, part); };
  const int64_t queries = c.heads * c.head_width;
  const int64_t keys = c.key_heads * c.head_width;
  return {
      .input = linear(
          c,
          {{name(c.names.query), queries}, {name(c.names.key), keys}, {name(c.names.value), keys}},
          c.width, c.qkv_bias),
      .output = linear(c, {{name(c.names.attention_out), c.width}}, queries, c.attention_out_bias,
                       c.residual_scaling),
      .head_width = c.head_width,
      .window = c.windows[layer],
      .scale = (c.scale_by_width ? 1 / std::sqrt(c.head_width) : 1) /
               static_cast<double>(c.scale_by_depth ? layer + 1 : 1),
      .dropout = c.attention_dropout,
      .site = first_site(layer) + 2,
      .query_norm = name(c.names.query_norm),
      .key_norm = name(c.names.key_norm),
      .norm = c.norm};
}

nn::MlpOptions mlp_options(const DecoderConfig& c, int64_t layer) {
  std::vector<nn::LinearOptions::Output> hidden;
  for (const std::string& name : {c.names.gate, c.names.up}) {
    if (!name.empty()) hidden.push_back({in_block(c, layer, name), c.mlp_width});
  }
  return {.input = linear(c, hidden, c.width, c.mlp_bias),
          .output = linear(c, {{in_block(c, layer, c.names.down), c.width}}, c.mlp_width,
                           c.mlp_bias, c.residual_scaling),
          .activation = c.activation};
}

}  // namespace

DecoderBlock::DecoderBlock(Store& store, const DecoderConfig& c, int64_t layer)
    : pre_norm_(c.pre_norm),
      dropout_(c.residual_dropout.value_or(0)),
      site_(first_site(layer)),
      attention_norm_(store, in_block(c, layer, c.names.attention_norm), c.width, c.norm),
      attention_(store, attention_options(c, layer)),
      mlp_norm_(store, in_block(c, layer, c.names.mlp_norm), c.width, c.norm),
      mlp_(store, mlp_options(c, layer)) {}

nn::Stream DecoderBlock::operator()(nn::Stream x, const nn::Context& context) const {
  const auto dropout = [&](uint32_t place) {
    return context.batch.dropout(dropout_, site_ + place);
  };
  if (pre_norm_) {
    x.add(attention_(attention_norm_(x), context), dropout(0));
    x.add(mlp_(mlp_norm_(x)), dropout(1));
  } else {
    x.add(attention_(x.value(), context), dropout(0));
    attention_norm_.replace(x);
    x.add(mlp_(x.value()), dropout(1));
    mlp_norm_.replace(x);
  }
  return x;
}

Decoder::Decoder(Store& store, DecoderConfig config)
    : config_(std::move(config)),
      tokens_(store, {config_.names.body + config_.names.tokens, config_.vocabulary,
                      config_.embedding_width, config_.deviation, config_.padding}) {
  const DecoderConfig& c = config_;
  const auto name = [&](const std::string& part) { return c.names.body + part; };
  const bool projects = c.embedding_width != c.width;
  if (projects) {
    project_in_.emplace(store,
                        linear(c, {{name(c.names.project_in), c.width}}, c.embedding_width, false));
  }
  if (c.rotary) {
    rotary_.emplace(*c.rotary, c.head_width, store.options().device);
  } else {
    positions_.emplace(
        store, nn::EmbeddingOptions{name(c.names.positions), c.context + c.position_offset, c.width,
                                    c.deviation});
  }
  for (int64_t layer = 0; layer < c.layers; ++layer) blocks_.emplace_back(store, c, layer);
  if (c.final_norm) final_norm_.emplace(store, name(c.names.final_norm), c.width, c.norm);
  if (projects) {
    project_out_.emplace(
        store, linear(c, {{name(c.names.project_out), c.embedding_width}}, c.width, false));
  }
  const LogicalTensor head{.name = kHeadWeight,
                           .rows = c.vocabulary,
                           .columns = c.embedding_width,
                           .deviation = static_cast<float>(c.deviation)};
  head_ = nn::Head(c.tied ? tokens_.weight().tied() : store.declare(head), c.vocabulary);
}

nn::Stream Decoder::embed(const nn::Batch& batch) const {
  Tensor x = tokens_(batch.tokens);
  if (project_in_) x = (*project_in_)(x);
  if (positions_) x = (*positions_)(batch.positions.add(config_.position_offset)).add_(x);
  return {.branch = x, .dropout = batch.dropout(config_.embedding_dropout.value_or(0), 0)};
}

Tensor Decoder::features(const nn::Batch& batch, const ForwardOptions& options) const {
  const nn::Context context{batch, rotary_ ? (*rotary_)(batch.positions) : nn::Angles{},
                            options.cache};
  nn::Stream x = embed(batch);
  for (const DecoderBlock& block : blocks_) {
    const auto run = [&block, context](nn::Stream input) {
      return block(std::move(input), context);
    };
    x = options.recompute ? nn::recompute(run, x) : run(std::move(x));
  }
  const Tensor y = final_norm_ ? (*final_norm_)(x) : x.value();
  return project_out_ ? (*project_out_)(y) : y;
}

}  // namespace lambent::models
