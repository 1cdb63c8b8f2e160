// Wan 2.1: full attention over all frames, with rotary positions, and cross-attention to the text.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>

#include "lambent/models/denoiser_config.h"
#include "lambent/nn/video_attention.h"

namespace lambent::models {
namespace {

using reuse::Kind;

struct WanConfig : DenoiserSizes {
  explicit WanConfig(const Fields& f)
      : DenoiserSizes(f, {.heads = 40, .head_width = 128, .layers = 40, .channels = 16}),
        text_width(size_of(f, "text_dim", 4096)),
        time_features(size_of(f, "freq_dim", 256)),
        mlp_width(size_of(f, "ffn_dim", 13824)),
        patch(f.has("patch_size") ? sizes_of(f, "patch_size", 3) : std::vector<int64_t>{1, 2, 2}),
        cross_norm(f.get("cross_attn_norm", true)),
        eps(f.get("eps", 1e-6)) {
    refuse(f, "image_dim");  // these two are for image-to-video
    refuse(f, "added_kv_proj_dim");
    require(head_width % 2 == 0 && time_features % 2 == 0, f.source(),
            ": 'attention_head_dim' and 'freq_dim' must be even.");
  }

  nn::VideoAttentionOptions attention(const std::string& name) const {
    return {name, heads, head_width, true, nn::VideoAttentionOptions::Norms::rms_across_heads, eps};
  }

  int64_t text_width, time_features, mlp_width;
  std::vector<int64_t> patch;
  bool cross_norm;
  double eps;
};

class Wan final : public Denoiser {
 public:
  Wan(Store& store, const WanConfig& c)
      : Denoiser({c.channels, c.out_channels, c.text_width, {c.patch[0], c.patch[1], c.patch[2]}}),
        config_(c),
        dtype_(store.options().dtype),
        embedding_(store, patch_embedding("patch_embedding", c.width, c.patch)),
        time_(store, two_layers("condition_embedder.time_embedder", c.time_features, c.width,
                                ops::Activation::silu)),
        modulation_(store, nn::plain_linear("condition_embedder.time_proj", c.width, 6 * c.width)),
        text_(store, two_layers("condition_embedder.text_embedder", c.text_width, c.width,
                                ops::Activation::gelu_tanh)),
        out_table_(store, "scale_shift_table", {1, 2, c.width}),
        norm_(store, "", c.width, {.eps = c.eps, .affine = false}),
        out_(store, patch_prediction(c.width)) {
    for (int64_t i = 0; i < c.layers; ++i) blocks_.emplace_back(store, concat("blocks.", i), c);
    add_sites(c.layers, {Kind::spatial, Kind::cross, Kind::mlp});
  }

  /// None are published. These are CogVideoX's, with Latte's range for cross-attention.
  reuse::PabOptions pab() const override {
    return {.spatial = 2, .cross = 6, .low = 100, .high = 850};
  }

 protected:
  Tensor predict(const Tensor& patches, Range tokens, const Pass& pass) const override {
    const int64_t samples = pass.samples();
    const Tensor time =
        time_(nn::timestep_sinusoids(pass.input.timesteps, config_.time_features)).to(at::kFloat);
    const Tensor modulation = modulation_(at::silu(time)).to(at::kFloat).view({samples, 6, -1});
    const Tensors& angles = pass.cache.once(this, [&] { return rotary_angles(tokens, pass); });
    const Tensor text =
        pass.cache.once(&text_, [&] { return Tensors{text_(pass.input.text.flatten(0, 1))}; })[0];
    const auto split = parallel::SequenceSplit::even(samples, pass.video_tokens(), pass.group);

    nn::GatedStream x(dense(embedding_(patches), at::kFloat),
                      std::vector<int64_t>(samples, tokens.size()));
    pass.stack(x, [&] {
      for (int64_t i = 0; i < config_.layers; ++i) {
        const Block& b = blocks_[i];
        const Tensors m =
            b.table(modulation);  // as in CogVideoX, a reused output gets this step's gate
        x.add(pass.visit({Kind::spatial, i},
                         [&] {
                           return Tensors{b.attention.over_all(norm_(x, m[1], m[0]), split,
                                                               {angles[0], angles[1]})};
                         })[0],
              m[2]);
        pass.add(x, {Kind::cross, i}, [&] {
          const Tensors& keys =
              pass.cache.once(&b.cross, [&] { return b.cross.keys_and_values(text, samples); });
          return Tensors{
              b.cross.to_text(config_.cross_norm ? b.cross_norm(x) : x.as(dtype_), keys)};
        });
        x.add(pass.visit({Kind::mlp, i}, [&] { return Tensors{b.mlp(norm_(x, m[4], m[3]))}; })[0],
              m[5]);
      }
    });
    const Tensors m = out_table_(time.unsqueeze(1));
    return out_(norm_(x, m[1], m[0]));
  }

 private:
  struct Block {
    Block(Store& store, const std::string& name, const WanConfig& c)
        : table(store, name + ".scale_shift_table", {1, 6, c.width}),
          attention(store, c.attention(name + ".attn1")),
          cross_norm(store, name + ".norm2", c.width, {.eps = c.eps, .affine = c.cross_norm}),
          cross(store, c.attention(name + ".attn2")),
          mlp(store,
              feed_forward(name + ".ffn", c.width, c.mlp_width, ops::Activation::gelu_tanh)) {}

    nn::ModulationTable table;
    nn::VideoAttention attention;
    nn::ModulatedNorm cross_norm;
    nn::VideoAttention cross;
    nn::Mlp mlp;
  };

  /// Cosines and sines. A third of a head turns with the row, a third with the column, and the rest
  /// with the frame.
  Tensors rotary_angles(Range tokens, const Pass& pass) const {
    const int64_t third = 2 * (config_.head_width / 6);
    const Tensors at = pass.coordinates(tokens);
    Tensors cos, sin;
    for (size_t dim = 0; dim < 3; ++dim) {
      const Tensors both =
          nn::sinusoids(at[dim], dim == 0 ? config_.head_width - 2 * third : third).chunk(2, 1);
      sin.push_back(both[0]);
      cos.push_back(both[1]);
    }
    return {at::cat(cos, 1), at::cat(sin, 1)};
  }

  WanConfig config_;
  at::ScalarType dtype_;
  nn::Linear embedding_;
  nn::Mlp time_;
  nn::Linear modulation_;
  nn::Mlp text_;
  nn::ModulationTable out_table_;
  nn::ModulatedNorm norm_;
  nn::Linear out_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Denoiser> make_wan(Store& store, const Fields& config) {
  return std::make_unique<Wan>(store, WanConfig(config));
}

}  // namespace lambent::models
