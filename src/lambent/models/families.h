#pragma once

// For Lambent's own sources: the readers of each family's config.json. Their defaults are those of
// transformers' config classes, since a file may leave them out.

#include "lambent/models/config_fields.h"
#include "lambent/models/transformer_config.h"

namespace lambent::models::families {

TransformerConfig gpt2(const Fields& f);
TransformerConfig opt(const Fields& f);
TransformerConfig llama(const Fields& f);
TransformerConfig mistral(const Fields& f);
TransformerConfig qwen2(const Fields& f);
TransformerConfig qwen3(const Fields& f);
TransformerConfig bert(const Fields& f);
TransformerConfig vit(const Fields& f);

// What they share.
double probability(const Fields& f, const std::string& key, double fallback);
ops::Activation activation(const Fields& f, const std::string& key, const std::string& fallback);
void split_width_over_heads(const Fields& f, TransformerConfig& c);
std::optional<int64_t> padding_row(const Fields& f, const TransformerConfig& c);
std::vector<int64_t> end_tokens(const Fields& f);

}  // namespace lambent::models::families
