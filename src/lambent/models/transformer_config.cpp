#include "lambent/models/transformer_config.h"

#include <ranges>

#include "lambent/models/families.h"
#include "lambent/models/rotary_config.h"

namespace lambent::models {

void TransformerConfig::set_dropout(double probability) {
  attention_dropout = probability;
  if (embedding_dropout) embedding_dropout = probability;
  if (residual_dropout) residual_dropout = probability;
  if (pooler_dropout) pooler_dropout = probability;
}

TransformerConfig parse_transformer_config(std::string_view json, const std::string& source) {
  using namespace families;  // NOLINT(*-using-namespace)
  static const std::map<std::string, TransformerConfig (*)(const Fields&)> kFamilies{
      {"gpt2", gpt2},   {"opt", opt},     {"llama", llama}, {"mistral", mistral},
      {"qwen2", qwen2}, {"qwen3", qwen3}, {"bert", bert},   {"vit", vit}};
  Json object = parse_json_object(json, source);
  const Fields f(object, source);
  const auto family = kFamilies.find(f.get<std::string>("model_type"));
  require(family != kFamilies.end(), source, ": the model_type ", excerpt(f.raw("model_type")),
          " is not supported; use ", alternatives(std::views::keys(kFamilies)), ".");
  refuse(f, "quantization_config");
  refuse(f, "transformers_weights", "model.safetensors");
  refuse(f, "auto_map", Json::object());
  refuse(f, "per_layer_config", Json::object());
  refuse(f, "pruned_heads", Json::object());
  refuse(f, "attention_chunk_size");
  refuse(f, "add_cross_attention", false);

  TransformerConfig config = family->second(f);
  refuse(f, "is_causal", config.objective == Objective::next_token);
  require(config.norm.eps >= 0 && config.deviation >= 0, source,
          ": the norms' epsilon and the initial deviation cannot be negative.");
  config.windows.resize(config.layers);
  config.end_tokens = end_tokens(f);

  object["architectures"] = {config.names.architecture};
  object["dtype"] = "float32";
  object.erase("torch_dtype");
  config.json = object.dump(2) + "\n";
  return config;
}

TransformerConfig extended_with_yarn(const TransformerConfig& config, int64_t context) {
  if (!config.rotary) {
    fail("--yarn stretches rotary positions, but ", config.names.architecture,
         " has learned ones; use --context ", config.context, " or less.");
  }
  Json object = Json::parse(config.json);
  stretch_with_yarn(object, *config.rotary, config.context, context);
  return parse_transformer_config(object.dump(), "the extended config");
}

TransformerConfig with_vocabulary(const TransformerConfig& config,
                                  const io::Vocabulary& vocabulary) {
  const auto id = [](std::optional<int64_t> token) { return token ? Json(*token) : Json(); };
  Json object = Json::parse(config.json);
  object["vocab_size"] = vocabulary.size;
  // A row for padding takes no gradient from lookups, which must not befall the end token.
  object["pad_token_id"] = vocabulary.padding == vocabulary.end ? Json() : id(vocabulary.padding);
  if (config.objective == Objective::next_token) {
    object["bos_token_id"] = id(vocabulary.start);
    object["eos_token_id"] = id(vocabulary.end);
  }
  return parse_transformer_config(object.dump(), "the config with the tokenizer's vocabulary");
}

TransformerConfig with_classes(const TransformerConfig& config,
                               const std::vector<std::string>& classes) {
  Json object = Json::parse(config.json);
  for (const char* key : {"id2label", "label2id", "num_labels", "problem_type"}) object.erase(key);
  for (size_t i = 0; i < classes.size(); ++i) {
    object["id2label"][std::to_string(i)] = classes[i];
    object["label2id"][classes[i]] = i;
  }
  if (!config.image)
    object["architectures"] = {classes.empty() ? kBertLanguageModel : kBertClassifier};
  return parse_transformer_config(object.dump(), "the config with the data's classes");
}

}  // namespace lambent::models
