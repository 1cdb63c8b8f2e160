#pragma once

#include "lambent/nn/norm.h"
#include "lambent/nn/rotary.h"
#include "lambent/ops/activation.h"

namespace lambent::models {

/// A family's names in checkpoints. An empty name is a part that the family lacks.
struct DecoderNames {
  std::string architecture;
  std::string body;  ///< the prefix of all but the head
  std::string tokens, positions, project_in, project_out, final_norm, blocks;
  // Within a block:
  std::string attention_norm, query, key, value, query_norm, key_norm, attention_out;
  std::string mlp_norm, gate, up, down;
};

/// GPT-2, OPT, Llama, Mistral, Qwen2 and Qwen3, as options on one decoder.
struct DecoderConfig {
  DecoderNames names;
  int64_t vocabulary = 0, width = 0, layers = 0, mlp_width = 0;
  int64_t heads = 0, key_heads = 0, head_width = 0;
  int64_t embedding_width = 0;  ///< projected to and from `width` where it differs
  int64_t context = 0;

  int64_t position_offset = 0;              ///< of learned positions
  std::optional<nn::RotaryOptions> rotary;  ///< instead of learned ones
  std::vector<int64_t> windows;             ///< for each layer; 0 sees everything
  bool scale_by_width = true, scale_by_depth = false;

  nn::NormOptions norm;
  bool pre_norm = true, final_norm = true;
  ops::Activation activation = ops::Activation::silu;
  bool qkv_bias = false, attention_out_bias = false, mlp_bias = false;
  bool transposed_weights = false;
  bool tied = false;

  double attention_dropout = 0;
  std::optional<double> embedding_dropout, residual_dropout;
  double deviation = 0.02;      ///< of initial weights
  double residual_scaling = 1;  ///< of the deviation, in layers that write to the stream
  std::optional<int64_t> padding;
  std::vector<int64_t> end_tokens;

  std::string json;  ///< config.json, as it is saved with the model

  /// Sets each rate that the family has, for this run: the saved config keeps its own.
  void set_dropout(double probability);
};

/// Reads the text of a config.json. A setting that changes the mathematics is implemented or
/// refused by name. `source` names the file in messages.
DecoderConfig parse_decoder_config(std::string_view json, const std::string& source);

/// The same model with its rotary positions stretched by YaRN to a longer context.
DecoderConfig extended_with_yarn(const DecoderConfig& config, int64_t context);

}  // namespace lambent::models
