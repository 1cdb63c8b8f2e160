#include "lambent/base/presets.h"

#include <array>

#include "lambent/base/json.h"

namespace lambent {

std::optional<std::string> preset_config(std::string_view name) {
  struct Preset {
    std::string_view name;
    int vocabulary, width, layers, heads, key_heads, mlp_width, context;
  };
  static constexpr auto kPresets = std::to_array<Preset>({
      {"tiny", 2048, 256, 4, 4, 2, 768, 256},
      {"small", 16384, 512, 8, 8, 4, 1536, 1024},
      {"base", 32768, 768, 12, 12, 4, 2560, 2048},
  });
  for (const Preset& preset : kPresets) {
    if (preset.name != name) continue;
    return Json{{"model_type", "llama"},
                {"vocab_size", preset.vocabulary},
                {"hidden_size", preset.width},
                {"num_hidden_layers", preset.layers},
                {"num_attention_heads", preset.heads},
                {"num_key_value_heads", preset.key_heads},
                {"intermediate_size", preset.mlp_width},
                {"max_position_embeddings", preset.context},
                {"tie_word_embeddings", true},
                {"bos_token_id", 0},
                {"eos_token_id", 0}}
        .dump();
  }
  Json encoder{{"hidden_size", 256},
               {"num_hidden_layers", 4},
               {"num_attention_heads", 4},
               {"intermediate_size", 1024}};
  if (name == "bert-mini") {
    encoder.update({{"model_type", "bert"}, {"vocab_size", 8192}});
  } else if (name == "vit-mini") {
    encoder.update({{"model_type", "vit"}, {"image_size", 32}, {"patch_size", 4}});
  } else {
    return std::nullopt;
  }
  return encoder.dump();
}

std::string shapes_config() {
  return Json{{"_class_name", "LatteTransformer3DModel"},
              {"_lambent", kShapes},
              {"num_layers", 3},
              {"num_attention_heads", 4},
              {"attention_head_dim", 32},
              {"cross_attention_dim", 128},
              {"caption_channels", 13},
              {"in_channels", 3},
              {"out_channels", 3},
              {"sample_size", 32},
              {"patch_size", 8},
              {"video_length", 16},
              {"activation_fn", "gelu-approximate"},
              {"attention_bias", true},
              {"norm_type", "ada_norm_single"},
              {"norm_elementwise_affine", false},
              {"norm_eps", 1e-6}}
      .dump(2);
}

}  // namespace lambent
