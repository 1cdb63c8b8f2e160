#pragma once

#include "lambent/models/transformer_config.h"

namespace lambent::plan {

/// What a pass on one micro-batch adds to a rank's tensors at its peak.
struct ActivationBytes {
  int64_t fixed = 0;
  int64_t per_token = 0;  ///< of the micro-batch, whichever sequence rank holds it
};

ActivationBytes activation_bytes(const models::TransformerConfig& config, const Layout& layout,
                                 const Store::Options& store, bool recompute);

/// Sequences for a rank to work on at a time: enough for full speed if they are of the `typical`
/// length, and few enough for `free_bytes` if they are the longest. At least one.
struct MicroBatchLimits {
  int64_t typical = 1, longest = 1;
  ActivationBytes needs;
  int64_t free_bytes = 0;
};
int64_t micro_batch_within(const MicroBatchLimits& limits, const Layout& layout, at::Device device);

/// This rank's share of the memory that is free on its device. All ranks call it, and all get the
/// least.
int64_t free_bytes(at::Device device, const Group& world);

}  // namespace lambent::plan
