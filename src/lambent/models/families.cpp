#include "lambent/models/families.h"

namespace lambent::models::families {

double probability(const Fields& f, const std::string& key, double fallback) {
  const double value = f.get(key, fallback);
  require(value >= 0 && value < 1, f.source(), ": '", key, "' must be at least 0 and below 1, not ",
          value, ".");
  return value;
}

ops::Activation activation(const Fields& f, const std::string& key, const std::string& fallback) {
  const auto name = f.get(key, fallback);
  try {
    return ops::activation_named(name);
  } catch (const Error& error) {
    fail(f.source(), ": '", key, "': ", error.what());
  }
}

void split_width_over_heads(const Fields& f, TransformerConfig& c) {
  require(c.width % c.heads == 0, f.source(), ": the width ", c.width, " is not a multiple of the ",
          c.heads, " heads.");
  c.head_width = c.width / c.heads;
  c.key_heads = c.heads;
}

std::optional<int64_t> padding_row(const Fields& f, const TransformerConfig& c) {
  if (!f.has("pad_token_id")) return std::nullopt;
  const auto id = f.get<int64_t>("pad_token_id");
  require(id >= -c.vocabulary && id < c.vocabulary, f.source(), ": 'pad_token_id' ", id,
          " is outside the vocabulary of ", c.vocabulary, ".");
  return id < 0 ? id + c.vocabulary : id;
}

std::vector<int64_t> end_tokens(const Fields& f) {
  const std::string key = "eos_token_id";
  if (f.has(key) && !f.raw(key).is_array()) return {f.get<int64_t>(key)};
  return f.get(key, std::vector<int64_t>());
}

}  // namespace lambent::models::families
