#pragma once

#include "lambent/io/vocabulary.h"
#include "lambent/nn/linear.h"
#include "lambent/nn/norm.h"
#include "lambent/nn/rotary.h"
#include "lambent/ops/activation.h"

namespace lambent::models {

/// A family's names in checkpoints. An empty name is a part that the family lacks.
struct TransformerNames {
  std::string architecture;
  std::string body;  ///< the prefix of all but the head
  std::string tokens, patches, class_token, types, positions, embedding_norm;
  std::string project_in, project_out, blocks, final_norm, pooler;
  // Within a block:
  std::string attention_norm, query, key, value, query_norm, key_norm, attention_out;
  std::string mlp_norm, gate, up, down;
  // Of the head:
  std::string transform, transform_norm;
  std::string head = "lm_head.weight", head_bias;
};

enum class Objective : uint8_t { next_token, masked_token, classify };

struct ImageShape {
  int64_t channels, height, width, patch_height, patch_width;

  int64_t patch_values() const { return channels * patch_height * patch_width; }
};

constexpr const char* kBertLanguageModel = "BertForMaskedLM";
constexpr const char* kBertClassifier = "BertForSequenceClassification";
/// With a number, what transformers calls a class that has no name.
constexpr const char* kUnnamedClass = "LABEL_";
constexpr int64_t kMostClasses = 1'000'000;

/// GPT-2, OPT, Llama, Mistral, Qwen2, Qwen3, BERT and ViT, as options on one transformer.
struct TransformerConfig {
  TransformerNames names;
  Objective objective = Objective::next_token;
  bool has_head = true;  ///< in the folder's weights
  std::vector<std::string> classes;
  std::optional<ImageShape> image;  ///< instead of tokens
  int64_t vocabulary = 0, token_types = 0;
  int64_t width = 0, layers = 0, mlp_width = 0;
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
  std::optional<double> embedding_dropout, residual_dropout, pooler_dropout;
  double deviation = 0.02;      ///< of initial weights
  double residual_scaling = 1;  ///< of the deviation, in layers that write to the stream
  std::optional<int64_t> padding;
  int64_t mask_token = 0;  ///< unless a tokenizer says
  std::vector<int64_t> end_tokens;

  std::string json;  ///< config.json, as it is saved with the model

  /// Of the head.
  int64_t outputs() const {
    return objective == Objective::classify ? std::ssize(classes) : vocabulary;
  }
  /// Of the tokens, about.
  double labelled_share(int64_t length) const {
    if (objective == Objective::classify) return 1 / static_cast<double>(length);
    return objective == Objective::masked_token ? 0.15 : 1 - 1 / static_cast<double>(length);
  }
  /// A layer in this family's style. `scaling` multiplies the deviation.
  nn::LinearOptions linear(std::vector<nn::LinearOptions::Output> modules, int64_t inputs,
                           bool bias, double scaling = 1) const {
    return {std::move(modules), inputs, bias, transposed_weights, deviation * scaling};
  }
  /// Sets each rate that the family has, for this run: the saved config keeps its own.
  void set_dropout(double probability);
};

/// Dropout sites: 0 is the stem's, each block has three, and then comes the readout's.
inline uint32_t first_site(int64_t layer) { return 1 + 3 * layer; }

/// Reads the text of a config.json. A setting that changes the mathematics is implemented or
/// refused by name. `source` names the file in messages.
TransformerConfig parse_transformer_config(std::string_view json, const std::string& source);

// The same model,
/// with its rotary positions stretched by YaRN to a longer context;
TransformerConfig extended_with_yarn(const TransformerConfig& config, int64_t context);
/// for another tokenizer;
TransformerConfig with_vocabulary(const TransformerConfig& config,
                                  const io::Vocabulary& vocabulary);
/// or as a classifier of these classes. Without any, BERT predicts masked tokens.
TransformerConfig with_classes(const TransformerConfig& config,
                               const std::vector<std::string>& classes);

}  // namespace lambent::models
