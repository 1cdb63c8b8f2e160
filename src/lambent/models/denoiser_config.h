#pragma once

// For Lambent's own sources: each family from its config.json.

#include "lambent/models/config_fields.h"
#include "lambent/models/denoiser.h"

namespace lambent::models {

/// What every family's config has.
struct DenoiserSizes {
  struct Defaults {
    int64_t heads, head_width, layers;
    std::optional<int64_t> channels, out_channels;  ///< required; and as many as come in
  };

  DenoiserSizes(const Fields& f, const Defaults& defaults)
      : heads(size_of(f, "num_attention_heads", defaults.heads)),
        head_width(size_of(f, "attention_head_dim", defaults.head_width)),
        width(heads * head_width),
        layers(size_of(f, "num_layers", defaults.layers)),
        channels(size_of(f, "in_channels", defaults.channels)),
        out_channels(size_of(f, "out_channels", defaults.out_channels.value_or(channels))) {}

  int64_t heads, head_width, width, layers, channels, out_channels;
};

std::unique_ptr<Denoiser> make_latte(Store& store, const Fields& config);
std::unique_ptr<Denoiser> make_cogvideox(Store& store, const Fields& config);
std::unique_ptr<Denoiser> make_wan(Store& store, const Fields& config);

/// `activation_fn`, of the feed-forward layers.
ops::Activation feed_forward_activation(const Fields& config, const std::string& fallback);

}  // namespace lambent::models
