#include <cmath>

#include "lambent/models/families.h"
#include "lambent/models/rotary_config.h"

namespace lambent::models::families {
namespace {

/// What differs among Llama's relatives when a config.json is silent.
struct Relative {
  const char* architecture;
  int64_t vocabulary, mlp_width, context;
  std::optional<int64_t> key_heads, head_width;
};

TransformerConfig llama_like(const Fields& f, const Relative& family) {
  TransformerConfig c;
  c.names = {.architecture = family.architecture,
             .body = "model.",
             .tokens = "embed_tokens",
             .blocks = "layers",
             .final_norm = "norm",
             .attention_norm = "input_layernorm",
             .query = "self_attn.q_proj",
             .key = "self_attn.k_proj",
             .value = "self_attn.v_proj",
             .attention_out = "self_attn.o_proj",
             .mlp_norm = "post_attention_layernorm",
             .gate = "mlp.gate_proj",
             .up = "mlp.up_proj",
             .down = "mlp.down_proj"};
  c.vocabulary = size_of(f, "vocab_size", family.vocabulary);
  c.width = c.embedding_width = size_of(f, "hidden_size", 4096);
  c.layers = size_of(f, "num_hidden_layers", 32);
  c.heads = size_of(f, "num_attention_heads", 32);
  c.key_heads =
      size_of(f, "num_key_value_heads",
              f.mentions("num_key_value_heads") ? c.heads : family.key_heads.value_or(c.heads));
  c.head_width = size_of(f, "head_dim", family.head_width.value_or(c.width / c.heads));
  c.context = size_of(f, "max_position_embeddings", family.context);
  c.mlp_width = size_of(f, "intermediate_size", family.mlp_width);
  require(c.heads % c.key_heads == 0, f.source(), ": the ", c.key_heads,
          " key heads do not divide the ", c.heads, " heads.");
  require(c.head_width % 2 == 0, f.source(), ": rotary positions need an even head width, not ",
          c.head_width, ".");
  c.rotary = parse_rotary(f, c.context);
  c.norm = {.centred = false, .eps = f.get("rms_norm_eps", 1e-6)};
  c.activation = activation(f, "hidden_act", "silu");
  c.tied = f.get("tie_word_embeddings", false);
  c.attention_dropout = probability(f, "attention_dropout", 0);
  c.deviation = f.get("initializer_range", 0.02);
  c.padding = padding_row(f, c);
  return c;
}

int64_t sliding_window(const Fields& f) {
  const bool turned_off = f.mentions("sliding_window") && !f.has("sliding_window");
  return turned_off ? 0 : size_of(f, "sliding_window", 4096);
}

std::vector<int64_t> qwen_windows(const Fields& f, int64_t layers) {
  const int64_t window = f.get("use_sliding_window", false) ? sliding_window(f) : 0;
  const auto types = f.get("layer_types", std::vector<std::string>());
  require(types.empty() || std::ssize(types) == layers, f.source(), ": 'layer_types' lists ",
          types.size(), " of ", layers, " layers.");
  std::vector<int64_t> windows;
  for (const std::string& type : types) {
    require(type == "full_attention" || (type == "sliding_attention" && window > 0), f.source(),
            ": 'layer_types' has ", excerpt(type),
            "; use full_attention, or sliding_attention with use_sliding_window.");
    windows.push_back(type == "full_attention" ? 0 : window);
  }
  const auto full_layers = f.get<int64_t>("max_window_layers", 28);
  for (int64_t i = std::ssize(windows); i < layers; ++i)
    windows.push_back(i < full_layers ? 0 : window);
  return windows;
}

}  // namespace

TransformerConfig gpt2(const Fields& f) {
  TransformerConfig c;
  c.names = {.architecture = "GPT2LMHeadModel",
             .body = "transformer.",
             .tokens = "wte",
             .positions = "wpe.weight",
             .blocks = "h",
             .final_norm = "ln_f",
             .attention_norm = "ln_1",
             .query = "attn.c_attn",
             .key = "attn.c_attn",
             .value = "attn.c_attn",
             .attention_out = "attn.c_proj",
             .mlp_norm = "ln_2",
             .up = "mlp.c_fc",
             .down = "mlp.c_proj"};
  c.vocabulary = size_of(f, "vocab_size", 50257);
  c.width = c.embedding_width = size_of(f, "hidden_size", size_of(f, "n_embd", 768));
  c.layers = size_of(f, "num_hidden_layers", size_of(f, "n_layer", 12));
  c.heads = size_of(f, "num_attention_heads", size_of(f, "n_head", 12));
  c.context = size_of(f, "max_position_embeddings", size_of(f, "n_positions", 1024));
  c.mlp_width = size_of(f, "n_inner", 4 * c.width);
  split_width_over_heads(f, c);
  c.scale_by_width = f.get("scale_attn_weights", true);
  c.scale_by_depth = f.get("scale_attn_by_inverse_layer_idx", false);
  c.norm.eps = f.get("layer_norm_epsilon", 1e-5);
  c.activation = activation(f, "activation_function", "gelu_new");
  c.qkv_bias = c.attention_out_bias = c.mlp_bias = c.transposed_weights = true;
  c.tied = f.get("tie_word_embeddings", true);
  c.embedding_dropout = probability(f, "embd_pdrop", 0.1);
  c.attention_dropout = probability(f, "attn_pdrop", 0.1);
  c.residual_dropout = probability(f, "resid_pdrop", 0.1);
  c.deviation = f.get("initializer_range", 0.02);
  c.residual_scaling = 1 / std::sqrt(2 * c.layers);
  return c;
}

TransformerConfig opt(const Fields& f) {
  TransformerConfig c;
  c.names = {.architecture = "OPTForCausalLM",
             .body = "model.decoder.",
             .tokens = "embed_tokens",
             .positions = "embed_positions.weight",
             .project_in = "project_in",
             .project_out = "project_out",
             .blocks = "layers",
             .final_norm = "final_layer_norm",
             .attention_norm = "self_attn_layer_norm",
             .query = "self_attn.q_proj",
             .key = "self_attn.k_proj",
             .value = "self_attn.v_proj",
             .attention_out = "self_attn.out_proj",
             .mlp_norm = "final_layer_norm",
             .up = "fc1",
             .down = "fc2"};
  refuse(f, "layerdrop", 0);
  c.vocabulary = size_of(f, "vocab_size", 50272);
  c.width = size_of(f, "hidden_size", 768);
  c.embedding_width = size_of(f, "word_embed_proj_dim", c.width);
  c.layers = size_of(f, "num_hidden_layers", 12);
  c.heads = size_of(f, "num_attention_heads", 12);
  c.context = size_of(f, "max_position_embeddings", 2048);
  c.mlp_width = size_of(f, "ffn_dim", 3072);
  split_width_over_heads(f, c);
  c.position_offset = 2;
  c.norm.affine = f.get("layer_norm_elementwise_affine", true);
  c.pre_norm = f.get("do_layer_norm_before", true);
  c.final_norm = c.pre_norm && !f.get("_remove_final_layer_norm", false);
  c.activation = activation(f, "activation_function", "relu");
  c.qkv_bias = c.attention_out_bias = c.mlp_bias = f.get("enable_bias", true);
  c.tied = f.get("tie_word_embeddings", true);
  c.attention_dropout = probability(f, "attention_dropout", 0);
  c.residual_dropout = probability(f, "dropout", 0.1);
  c.deviation = f.get("init_std", 0.02);
  c.padding = f.mentions("pad_token_id") ? padding_row(f, c) : 1;
  return c;
}

TransformerConfig llama(const Fields& f) {
  TransformerConfig c = llama_like(f, {"LlamaForCausalLM", 32000, 11008, 2048});
  c.qkv_bias = c.attention_out_bias = f.get("attention_bias", false);
  c.mlp_bias = f.get("mlp_bias", false);
  return c;
}

TransformerConfig mistral(const Fields& f) {
  TransformerConfig c = llama_like(f, {"MistralForCausalLM", 32000, 14336, 131072, 8});
  refuse(f, "layer_types");
  c.windows.assign(c.layers, sliding_window(f));
  return c;
}

TransformerConfig qwen2(const Fields& f) {
  TransformerConfig c = llama_like(f, {"Qwen2ForCausalLM", 151936, 22016, 32768, 32});
  c.qkv_bias = true;
  c.windows = qwen_windows(f, c.layers);
  return c;
}

TransformerConfig qwen3(const Fields& f) {
  TransformerConfig c = llama_like(f, {"Qwen3ForCausalLM", 151936, 22016, 32768, 32, 128});
  c.names.query_norm = "self_attn.q_norm";
  c.names.key_norm = "self_attn.k_norm";
  c.qkv_bias = c.attention_out_bias = f.get("attention_bias", false);
  c.windows = qwen_windows(f, c.layers);
  return c;
}

}  // namespace lambent::models::families
