#pragma once

// Rotary positions in a config.json: `rope_parameters`, or the older `rope_scaling` and
// `rope_theta`. For Lambent's own sources.

#include "lambent/base/json.h"
#include "lambent/nn/rotary.h"

namespace lambent::models {

nn::RotaryOptions parse_rotary(const Fields& config, int64_t context);

/// Rewrites the config of a model that has these options and this context for a longer one.
void stretch_with_yarn(Json& config, const nn::RotaryOptions& rotary, int64_t context,
                       int64_t longer);

}  // namespace lambent::models
