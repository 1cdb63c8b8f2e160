#pragma once

// For Lambent's own sources: each family from its config.json.

#include "lambent/models/config_fields.h"
#include "lambent/models/denoiser.h"

namespace lambent::models {

std::unique_ptr<Denoiser> make_latte(Store& store, const Fields& config);
std::unique_ptr<Denoiser> make_cogvideox(Store& store, const Fields& config);
std::unique_ptr<Denoiser> make_wan(Store& store, const Fields& config);

/// `activation_fn`, of the feed-forward layers.
ops::Activation feed_forward_activation(const Fields& config, const std::string& fallback);

}  // namespace lambent::models
