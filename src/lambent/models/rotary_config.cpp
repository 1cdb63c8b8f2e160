#include "lambent/models/rotary_config.h"

#include <cmath>

namespace lambent::models {
namespace {

using Scaling = nn::RotaryOptions::Scaling;

double yarn_gain(const Fields& rope, double factor) {
  const auto gain = [&](double slope) {
    return factor <= 1 ? 1 : 1 + 0.1 * slope * std::log(factor);
  };
  const double above = rope.get("mscale", 0.0);
  const double below = rope.get("mscale_all_dim", 0.0);
  return rope.get("attention_factor",
                  above != 0 && below != 0 ? gain(above) / gain(below) : gain(1));
}

}  // namespace

nn::RotaryOptions parse_rotary(const Fields& config, int64_t context) {
  const Json none = Json::object();
  const bool older = config.has("rope_scaling") && !config.raw("rope_scaling").empty();
  const std::string key = older ? "rope_scaling" : "rope_parameters";
  const Fields rope = config.has(key) ? config.object(key) : Fields(none, config.source());
  const auto either = [&](const std::string& name, auto fallback) {
    return rope.get(name, config.get(name, fallback));
  };
  require(either("partial_rotary_factor", 1.0) == 1, config.source(),
          ": a 'partial_rotary_factor' other than 1 is not supported.");
  require(!rope.has("full_attention") && !rope.has("sliding_attention"), rope.source(),
          ": settings for each layer type are not supported.");

  nn::RotaryOptions o{.base = either("rope_theta", 10000.0)};
  const std::string original = "original_max_position_embeddings";
  o.original_context = config.get(original, rope.get(original, context));
  const auto type = rope.get("rope_type", rope.get<std::string>("type", "default"));
  if (type == "linear") {
    o.scaling = Scaling::linear;
    o.factor = rope.get<double>("factor");
  } else if (type == "llama3") {
    o.scaling = Scaling::llama3;
    o.factor = rope.get<double>("factor");
    o.slow_turns = rope.get<double>("low_freq_factor");
    o.fast_turns = rope.get<double>("high_freq_factor");
  } else if (type == "yarn") {
    o.scaling = Scaling::yarn;
    o.factor =
        rope.get("factor", static_cast<double>(context) / static_cast<double>(o.original_context));
    o.slow_turns = rope.get("beta_slow", o.slow_turns);
    o.fast_turns = rope.get("beta_fast", o.fast_turns);
    o.whole_features = rope.get("truncate", true);
    o.gain = yarn_gain(rope, o.factor);
  } else {
    require(type == "default", rope.source(), ": the rope_type ", excerpt(type),
            " is not supported; use default, linear, llama3 or yarn.");
  }
  require(o.base > 1 && o.factor > 0 && o.original_context > 0 && o.slow_turns > 0 &&
              o.fast_turns > o.slow_turns,
          rope.source(), ": the rotary settings are out of range.");
  return o;
}

void stretch_with_yarn(Json& config, const nn::RotaryOptions& rotary, int64_t context,
                       int64_t longer) {
  require(rotary.scaling == Scaling::none || rotary.scaling == Scaling::yarn,
          "--yarn cannot extend a model whose positions are already scaled another way; use "
          "--context ",
          context, " or less.");
  const int64_t original = rotary.scaling == Scaling::yarn ? rotary.original_context : context;
  const double factor = static_cast<double>(longer) / static_cast<double>(original);
  config["max_position_embeddings"] = longer;
  if (factor <= rotary.factor) return;  // the positions reach that far already
  // The older keys, which transformers 4 and 5 both read.
  config.erase("rope_parameters");
  config.erase("original_max_position_embeddings");
  config["rope_theta"] = rotary.base;
  config["rope_scaling"] = {{"rope_type", "yarn"},
                            {"factor", factor},
                            {"original_max_position_embeddings", original},
                            {"beta_slow", rotary.slow_turns},
                            {"beta_fast", rotary.fast_turns},
                            {"truncate", rotary.whole_features}};
}

}  // namespace lambent::models
