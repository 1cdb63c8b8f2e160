// Latte: blocks that attend within a frame and to the text alternate with blocks that attend along
// the frames. Ranks take whole frames.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>

#include "lambent/models/denoiser_config.h"
#include "lambent/nn/video_attention.h"

namespace lambent::models {
namespace {

using reuse::Kind;

struct LatteConfig : DenoiserSizes {
  explicit LatteConfig(const Fields& f)
      : DenoiserSizes(f, {.heads = 16, .head_width = 88, .layers = 1}),
        text_width(size_of(f, "caption_channels")),
        patch(size_of(f, "patch_size")),
        sample_size(size_of(f, "sample_size", 64)),
        bias(f.get("attention_bias", false)),
        norm{.eps = f.get("norm_eps", 1e-5), .affine = f.get("norm_elementwise_affine", true)},
        activation(feed_forward_activation(f, "geglu")) {
    require(f.get<std::string>("norm_type", "") == "ada_norm_single", f.source(),
            ": 'norm_type' must be ada_norm_single.");
    require(size_of(f, "cross_attention_dim") == width && width % 4 == 0, f.source(),
            ": 'cross_attention_dim' must be the width, ", width, ", and a multiple of 4.");
  }

  int64_t text_width, patch, sample_size;
  bool bias;
  nn::NormOptions norm;
  ops::Activation activation;
};

class Latte final : public Denoiser {
 public:
  Latte(Store& store, const LatteConfig& c)
      : Denoiser({c.channels, c.out_channels, c.text_width, {1, c.patch, c.patch}}),
        config_(c),
        dtype_(store.options().dtype),
        embedding_(store, patch_embedding("pos_embed.proj", c.width, {c.patch, c.patch})),
        time_(store, two_layers("adaln_single.emb.timestep_embedder", kTimeFeatures, c.width,
                                ops::Activation::silu)),
        modulation_(store, nn::plain_linear("adaln_single.linear", c.width, 6 * c.width)),
        caption_(store, two_layers("caption_projection", c.text_width, c.width,
                                   ops::Activation::gelu_tanh)),
        out_table_(store, "scale_shift_table", {2, c.width}),
        out_norm_(store, "norm_out", c.width, {.eps = 1e-6, .affine = false}),
        out_(store, patch_prediction(c.width)) {
    for (int64_t i = 0; i < c.layers; ++i) {
      const std::string name = concat("transformer_blocks.", i);
      spatial_.emplace_back(store, name, c);
      cross_.emplace_back(
          store, nn::VideoAttentionOptions{name + ".attn2", c.heads, c.head_width, c.bias});
      temporal_.emplace_back(store, "temporal_" + name, c);
    }
    add_sites(c.layers,
              {Kind::spatial, Kind::cross, Kind::mlp, Kind::temporal, Kind::temporal_mlp});
  }

  reuse::PabOptions pab() const override { return {2, 3, 6, 100, 800, {720, 640, 560, 480, 400}}; }

 protected:
  Range tokens_of(const Pass& pass, int64_t rank) const override {
    const Range frames = even_part(pass.grid[0], pass.group.size(), rank);
    const int64_t patches = pass.grid[1] * pass.grid[2];
    return {frames.begin * patches, frames.end * patches};
  }

  Tensor predict(const Tensor& patches, Range tokens, const Pass& pass) const override {
    const int64_t samples = pass.samples();
    const Tensor time =
        time_(nn::timestep_sinusoids(pass.input.timesteps, kTimeFeatures)).to(at::kFloat);
    const Tensor modulation = modulation_(at::silu(time)).to(at::kFloat).view({samples, 6, -1});
    const Tensors& places = pass.cache.once(this, [&] { return positions(tokens, pass); });

    nn::GatedStream x(places[0], std::vector<int64_t>(samples, tokens.size()));
    x.add(embedding_(patches));
    pass.stack(x, [&] {
      for (int64_t i = 0; i < config_.layers; ++i) {
        spatial_block(x, i, modulation, pass);
        if (!pass.input.temporal) continue;
        if (i == 0 && pass.grid[0] > 1) x.add(places[1]);
        temporal_block(x, i, modulation, pass);
      }
    });
    const Tensors m = out_table_(time.unsqueeze(1));
    return out_(out_norm_(x, m[1], m[0]));
  }

 private:
  static constexpr int64_t kTimeFeatures = 256;

  struct Block {
    Block(Store& store, const std::string& name, const LatteConfig& c)
        : table(store, name + ".scale_shift_table", {6, c.width}),
          attention_norm(store, name + ".norm1", c.width, c.norm),
          attention(store, {name + ".attn1", c.heads, c.head_width, c.bias}),
          mlp_norm(store, name + ".norm2", c.width, c.norm),
          mlp(store, feed_forward(name + ".ff", c.width, 4 * c.width, c.activation)) {}

    nn::ModulationTable table;  // a shift, a scale and a gate, for attention and for the MLP
    nn::ModulatedNorm attention_norm;
    nn::VideoAttention attention;
    nn::ModulatedNorm mlp_norm;
    nn::Mlp mlp;
  };

  // A site's gate is stored with it: Latte reuses the gated output.
  void spatial_block(nn::GatedStream& x, int64_t i, const Tensor& modulation,
                     const Pass& pass) const {
    const Block& b = spatial_[i];
    const Tensors m = b.table(modulation);
    const int64_t frames = pass.samples() * pass.group.part_of(pass.grid[0]).size();
    pass.add(x, {Kind::spatial, i}, [&] {
      return Tensors{b.attention.within(b.attention_norm(x, m[1], m[0]), frames), m[2]};
    });
    pass.add(x, {Kind::cross, i}, [&] {
      const Tensor text = pass.cache.once(
          &caption_, [&] { return Tensors{caption_(pass.input.text.flatten(0, 1))}; })[0];
      const Tensors& keys = pass.cache.once(
          &cross_[i], [&] { return cross_[i].keys_and_values(text, pass.samples()); });
      return Tensors{cross_[i].to_text(x.as(dtype_), keys)};
    });
    pass.add(x, {Kind::mlp, i}, [&] { return Tensors{b.mlp(b.mlp_norm(x, m[4], m[3])), m[5]}; });
  }

  void temporal_block(nn::GatedStream& x, int64_t i, const Tensor& modulation,
                      const Pass& pass) const {
    const Block& b = temporal_[i];
    const Tensors m = b.table(modulation);
    pass.add(x, {Kind::temporal, i}, [&] {
      const Tensor input = b.attention_norm(x, m[1], m[0]);
      return Tensors{b.attention.along_frames(input, pass.samples(), pass.grid[0],
                                              pass.grid[1] * pass.grid[2], pass.group),
                     m[2]};
    });
    pass.add(x, {Kind::temporal_mlp, i},
             [&] { return Tensors{b.mlp(b.mlp_norm(x, m[4], m[3])), m[5]}; });
  }

  /// Each token's place in its frame, and its frame's in the clip.
  Tensors positions(Range tokens, const Pass& pass) const {
    const LatteConfig& c = config_;
    const Tensors at = pass.coordinates({0, pass.grid[1] * pass.grid[2]});
    const int64_t trained_side = c.sample_size / c.patch;
    const int64_t interpolation = std::max<int64_t>(c.sample_size / 64, 1);
    const auto along = [&](size_t dim) {
      return nn::sinusoids(
          at[dim].to(at::kDouble) * trained_side / (pass.grid[dim] * interpolation), c.width / 2);
    };
    const Tensor frames = pass.coordinates(tokens)[0].slice(0, 0, tokens.size(), at[0].size(0));
    const auto spread = [&](const Tensor& part) {
      return pooled_copy(part.expand({pass.samples(), frames.size(0), at[0].size(0), c.width}),
                         at::kFloat)
          .flatten(0, 2);
    };
    return {spread(at::cat({along(2), along(1)}, 1)),
            spread(nn::sinusoids(frames, c.width).unsqueeze(1))};
  }

  LatteConfig config_;
  at::ScalarType dtype_;
  nn::Linear embedding_;
  nn::Mlp time_;
  nn::Linear modulation_;
  nn::Mlp caption_;
  nn::ModulationTable out_table_;
  nn::ModulatedNorm out_norm_;
  nn::Linear out_;
  std::vector<Block> spatial_, temporal_;
  std::vector<nn::VideoAttention> cross_;
};

}  // namespace

std::unique_ptr<Denoiser> make_latte(Store& store, const Fields& config) {
  return std::make_unique<Latte>(store, LatteConfig(config));
}

}  // namespace lambent::models
