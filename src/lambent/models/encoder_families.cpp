#include <array>

#include "lambent/models/families.h"

namespace lambent::models::families {
namespace {

bool is_saved_as(const Fields& f, const std::string& architecture) {
  return std::ranges::count(f.get("architectures", std::vector<std::string>()), architecture) > 0;
}

std::vector<std::string> class_names(const Fields& f) {
  const int64_t count =
      f.has("id2label") ? std::ssize(f.raw("id2label")) : size_of(f, "num_labels", 2);
  require(count <= kMostClasses, f.source(), ": ", count, " classes are past the limit of ",
          kMostClasses, ".");
  std::vector<std::string> names;
  for (int64_t i = 0; i < count; ++i) {
    names.push_back(f.has("id2label") ? f.object("id2label").get<std::string>(std::to_string(i))
                                      : concat(kUnnamedClass, i));
  }
  return names;
}

/// A head that scores a sequence in another way can still be replaced.
bool picks_one_class(const Fields& f) {
  const std::string usual = "single_label_classification";
  return f.get("problem_type", usual) == usual && class_names(f).size() > 1;
}

TransformerConfig encoder(const Fields& f, double usual_dropout) {
  refuse(f, "is_decoder", false);
  TransformerConfig c;
  c.width = c.embedding_width = size_of(f, "hidden_size", 768);
  c.layers = size_of(f, "num_hidden_layers", 12);
  c.heads = size_of(f, "num_attention_heads", 12);
  c.mlp_width = size_of(f, "intermediate_size", 3072);
  split_width_over_heads(f, c);
  c.norm.eps = f.get("layer_norm_eps", 1e-12);
  c.activation = activation(f, "hidden_act", "gelu");
  c.qkv_bias = c.attention_out_bias = c.mlp_bias = true;
  c.attention_dropout = probability(f, "attention_probs_dropout_prob", usual_dropout);
  c.embedding_dropout = c.residual_dropout = probability(f, "hidden_dropout_prob", usual_dropout);
  c.deviation = f.get("initializer_range", 0.02);
  return c;
}

/// One number or two: the height and the width.
std::array<int64_t, 2> sides(const Fields& f, const std::string& key, int64_t fallback) {
  if (!f.has(key) || !f.raw(key).is_array())
    return {size_of(f, key, fallback), size_of(f, key, fallback)};
  const std::vector<int64_t> both = sizes_of(f, key, 2);
  return {both[0], both[1]};
}

}  // namespace

TransformerConfig bert(const Fields& f) {
  refuse(f, "position_embedding_type", "absolute");
  TransformerConfig c = encoder(f, 0.1);
  c.names = {.body = "bert.",
             .tokens = "embeddings.word_embeddings",
             .types = "embeddings.token_type_embeddings",
             .positions = "embeddings.position_embeddings.weight",
             .embedding_norm = "embeddings.LayerNorm",
             .blocks = "encoder.layer",
             .attention_norm = "attention.output.LayerNorm",
             .query = "attention.self.query",
             .key = "attention.self.key",
             .value = "attention.self.value",
             .attention_out = "attention.output.dense",
             .mlp_norm = "output.LayerNorm",
             .up = "intermediate.dense",
             .down = "output.dense"};
  c.vocabulary = size_of(f, "vocab_size", 30522);
  c.context = size_of(f, "max_position_embeddings", 512);
  c.token_types = size_of(f, "type_vocab_size", 2);
  c.padding = f.mentions("pad_token_id") ? padding_row(f, c) : 0;
  c.pre_norm = c.final_norm = false;

  if (is_saved_as(f, kBertClassifier)) {
    c.objective = Objective::classify;
    c.names.architecture = kBertClassifier;
    c.names.pooler = "pooler.dense";
    c.names.head = "classifier.weight";
    c.names.head_bias = "classifier.bias";
    c.pooler_dropout = probability(f, "classifier_dropout", *c.residual_dropout);
    c.has_head = picks_one_class(f);
    if (c.has_head) c.classes = class_names(f);
    return c;
  }
  refuse(f, "tie_word_embeddings", true);
  c.objective = Objective::masked_token;
  c.names.architecture = kBertLanguageModel;
  c.names.transform = "cls.predictions.transform.dense";
  c.names.transform_norm = "cls.predictions.transform.LayerNorm";
  c.names.head = "cls.predictions.decoder.weight";
  c.names.head_bias = "cls.predictions.bias";
  c.tied = true;
  c.has_head = is_saved_as(f, kBertLanguageModel) || is_saved_as(f, "BertForPreTraining");
  constexpr int64_t kUsualMask = 103;  // in all of Google's vocabularies
  c.mask_token = f.get("mask_token_id", std::min(kUsualMask, c.vocabulary - 1));
  return c;
}

TransformerConfig vit(const Fields& f) {
  TransformerConfig c = encoder(f, 0);
  c.names = {.architecture = "ViTForImageClassification",
             .body = "vit.",
             .patches = "embeddings.patch_embeddings.projection",
             .class_token = "embeddings.cls_token",
             .positions = "embeddings.position_embeddings",
             .blocks = "encoder.layer",
             .final_norm = "layernorm",
             .attention_norm = "layernorm_before",
             .query = "attention.attention.query",
             .key = "attention.attention.key",
             .value = "attention.attention.value",
             .attention_out = "attention.output.dense",
             .mlp_norm = "layernorm_after",
             .up = "intermediate.dense",
             .down = "output.dense",
             .head = "classifier.weight",
             .head_bias = "classifier.bias"};
  const auto [height, width] = sides(f, "image_size", 224);
  const auto [patch_height, patch_width] = sides(f, "patch_size", 16);
  require(patch_height <= height && patch_width <= width, f.source(),
          ": 'patch_size' is larger than 'image_size'.");
  c.image = {size_of(f, "num_channels", 3), height, width, patch_height, patch_width};
  c.context = 1 + (height / patch_height) * (width / patch_width);
  c.qkv_bias = f.get("qkv_bias", true);
  c.objective = Objective::classify;
  const bool classifier = is_saved_as(f, c.names.architecture);
  c.has_head = classifier && picks_one_class(f);
  if (c.has_head) c.classes = class_names(f);
  return c;
}

}  // namespace lambent::models::families
