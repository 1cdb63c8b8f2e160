// CogVideoX: a sample's text and video are one sequence, with a modulation each. Ranks split that
// sequence, so no text token is on two of them.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>

#include "lambent/models/denoiser_config.h"
#include "lambent/nn/video_attention.h"

namespace lambent::models {
namespace {

using reuse::Kind;

struct CogConfig : DenoiserSizes {
  explicit CogConfig(const Fields& f)
      : DenoiserSizes(
            f, {.heads = 30, .head_width = 64, .layers = 30, .channels = 16, .out_channels = 16}),
        text_width(size_of(f, "text_embed_dim", 4096)),
        time_width(size_of(f, "time_embed_dim", 512)),
        patch(size_of(f, "patch_size", 2)),
        patch_frames(size_of(f, "patch_size_t", 1)),
        convolves(!f.has("patch_size_t")),
        patch_bias(!convolves || f.get("patch_bias", true)),
        bias(f.get("attention_bias", true)),
        rotary(f.get("use_rotary_positional_embeddings", false)),
        spatial_scale(f.get("spatial_interpolation_scale", 1.875)),
        temporal_scale(f.get("temporal_interpolation_scale", 1.0)),
        norm{.eps = f.get("norm_eps", 1e-5), .affine = f.get("norm_elementwise_affine", true)},
        activation(feed_forward_activation(f, "gelu-approximate")) {
    refuse(f, "ofs_embed_dim", 0);  // these two are for image-to-video
    refuse(f, "use_learned_positional_embeddings", false);
    refuse(f, "flip_sin_to_cos", true);
    refuse(f, "freq_shift", 0);
    refuse(f, "timestep_activation_fn", "silu");
    require(width % (rotary ? 2 : 16) == 0, f.source(), ": the width ", width,
            " does not suit its positions.");
  }

  int64_t text_width, time_width, patch, patch_frames;
  bool convolves, patch_bias, bias, rotary;
  double spatial_scale, temporal_scale;
  nn::NormOptions norm;
  ops::Activation activation;
};

/// A norm with its own map from the timestep to shifts, scales and gates.
struct SteeredNorm {
  SteeredNorm(Store& store, const std::string& name, const CogConfig& c, int64_t outputs)
      : linear(store, nn::plain_linear(name + ".linear", c.time_width, outputs * c.width)),
        norm(store, name + ".norm", c.width, c.norm) {}

  /// A shift, a scale and a gate. The layer gives video's first, and the segments have text's
  /// first.
  Tensors by_segment(const Tensor& time) const {
    return linear(time)
        .to(at::kFloat)
        .view({time.size(0), 2, 3, -1})
        .flip(1)
        .flatten(0, 1)
        .unbind(1);
  }

  nn::Linear linear;
  nn::ModulatedNorm norm;
};

class CogVideoX final : public Denoiser {
 public:
  CogVideoX(Store& store, const CogConfig& c)
      : Denoiser({c.channels,
                  c.out_channels,
                  c.text_width,
                  {c.patch_frames, c.patch, c.patch},
                  /*channels_first=*/true}),
        config_(c),
        embedding_(store, patch_embedding("patch_embed.proj", c.width,
                                          std::vector<int64_t>(c.convolves ? 2 : 0, c.patch),
                                          c.patch_bias)),
        text_(store, nn::plain_linear("patch_embed.text_proj", c.text_width, c.width)),
        time_(store, two_layers("time_embedding", c.width, c.time_width, ops::Activation::silu)),
        final_norm_(store, "norm_final", c.width, c.norm),
        out_norm_(store, "norm_out", c, 2),
        out_(store, patch_prediction(c.width)) {
    for (int64_t i = 0; i < c.layers; ++i)
      blocks_.emplace_back(store, concat("transformer_blocks.", i), c);
    add_sites(c.layers, {Kind::spatial, Kind::mlp});
  }

  reuse::PabOptions pab() const override { return {.spatial = 2, .low = 100, .high = 850}; }

 protected:
  Range tokens_of(const Pass& pass, int64_t rank) const override {
    const Range joint = even_part(pass.words() + pass.video_tokens(), pass.group.size(), rank);
    return {std::max<int64_t>(joint.begin - pass.words(), 0),
            std::max<int64_t>(joint.end - pass.words(), 0)};
  }

  Tensor predict(const Tensor& patches, Range tokens, const Pass& pass) const override {
    const int64_t samples = pass.samples();
    const int64_t length = pass.words() + pass.video_tokens();
    const Range words = overlap(pass.group.part_of(length), {0, pass.words()});
    const Tensors& fixed =
        pass.cache.once(this, [&] { return text_and_positions(words, tokens, pass); });
    const Tensor time =
        at::silu(time_(nn::timestep_sinusoids(pass.input.timesteps, config_.width)).to(at::kFloat));
    const auto split = parallel::SequenceSplit::even(samples, length, pass.group);
    const auto video_of = [&](const Tensor& all) {
      return all.view({samples, words.size() + tokens.size(), config_.width})
          .slice(1, words.size());
    };

    std::vector<int64_t> segments;
    for (int64_t i = 0; i < samples; ++i)
      segments.insert(segments.end(), {words.size(), tokens.size()});
    const Tensor embedded = pooled_copy(fixed[0], at::kFloat);
    video_of(embedded).add_(embedding_(patches).view({samples, tokens.size(), config_.width}));
    nn::GatedStream x(embedded, segments);
    pass.stack(x, [&] {
      for (int64_t i = 0; i < config_.layers; ++i) {
        const Block& b = blocks_[i];
        // CogVideoX reuses a site's output under the present step's gate.
        const Tensors m = b.attention_norm.by_segment(time);
        x.add(pass.visit({Kind::spatial, i},
                         [&] {
                           return Tensors{b.attention.over_all(b.attention_norm.norm(x, m[1], m[0]),
                                                               split, {fixed[1], fixed[2]})};
                         })[0],
              m[2]);
        const Tensors n = b.mlp_norm.by_segment(time);
        x.add(pass.visit({Kind::mlp, i},
                         [&] { return Tensors{b.mlp(b.mlp_norm.norm(x, n[1], n[0]))}; })[0],
              n[2]);
      }
    });
    nn::GatedStream video(video_of(final_norm_.in_fp32(x)).flatten(0, 1),
                          std::vector<int64_t>(samples, tokens.size()));
    const Tensors m = out_norm_.linear(time).to(at::kFloat).chunk(2, 1);
    return out_(out_norm_.norm(video, m[1], m[0]));
  }

 private:
  struct Block {
    Block(Store& store, const std::string& name, const CogConfig& c)
        : attention_norm(store, name + ".norm1", c, 6),
          attention(store, {name + ".attn1", c.heads, c.head_width, c.bias,
                            nn::VideoAttentionOptions::Norms::layer_on_each_head}),
          mlp_norm(store, name + ".norm2", c, 6),
          mlp(store, feed_forward(name + ".ff", c.width, 4 * c.width, c.activation)) {}

    SteeredNorm attention_norm;
    nn::VideoAttention attention;
    SteeredNorm mlp_norm;
    nn::Mlp mlp;
  };

  /// The stream before the patches are added, and the cosines and sines, which leave text as it is.
  Tensors text_and_positions(Range words, Range tokens, const Pass& pass) const {
    const CogConfig& c = config_;
    const Tensor text = text_(pass.input.text.slice(1, words.begin, words.end).flatten(0, 1))
                            .to(at::kFloat)
                            .view({pass.samples(), words.size(), c.width});
    Tensor places = text.new_zeros({tokens.size(), c.width});
    if (!c.rotary) {
      const Tensors at = pass.coordinates(tokens);
      const auto along = [&](size_t dim, double scale, int64_t eighths) {
        return nn::sinusoids(at[dim] / scale, c.width * eighths / 8);
      };
      places = at::cat({along(0, c.temporal_scale, 2), along(2, c.spatial_scale, 3),
                        along(1, c.spatial_scale, 3)},
                       1);
    }
    const auto joint = [&](const Tensor& given, double of_text) {
      if (!given.defined()) return given;
      require(given.sizes().equals({pass.video_tokens(), c.head_width / 2}),
              "the rotary angles cannot have the shape ", given.sizes(), ".");
      return at::cat({given.new_full({words.size(), given.size(1)}, of_text),
                      given.slice(0, tokens.begin, tokens.end)});
    };
    return {at::cat({text, places.expand({pass.samples(), -1, -1})}, 1).flatten(0, 1),
            joint(pass.input.angles.cos, 1), joint(pass.input.angles.sin, 0)};
  }

  CogConfig config_;
  nn::Linear embedding_, text_;
  nn::Mlp time_;
  nn::ModulatedNorm final_norm_;
  SteeredNorm out_norm_;
  nn::Linear out_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Denoiser> make_cogvideox(Store& store, const Fields& config) {
  return std::make_unique<CogVideoX>(store, CogConfig(config));
}

}  // namespace lambent::models
