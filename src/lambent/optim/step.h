#pragma once

// One optimizer step over many tensors. The Python optimizers, the LibTorch ones and the trainer
// all end here, with whole tensors or with shards.

#include <functional>
#include <span>

#include "lambent/optim/rules.h"
#include "lambent/tensor/tensor.h"

namespace lambent::optim {

/// What an optimizer remembers about one tensor. It is fp32 (fp64 for an fp64 weight).
struct State {
  Tensor step;
  Tensor first;     ///< first moment, or momentum
  Tensor second;    ///< second moment
  Tensor residual;  ///< what rounding took off a 16-bit weight, so that small updates add up

  /// Creates what is missing, and brings what was loaded to the weight's device and strides.
  void prepare(const Rule& rule, const Tensor& weight);

  /// Visits each tensor under the name that torch's own optimizers give it.
  void fields(const Rule& rule, auto&& visit) {
    visit("step", step);
    visit(std::holds_alternative<LAMBOptions>(rule) ? "exp_avg" : "momentum_buffer", first);
    visit("exp_avg_sq", second);
    visit("residual", residual);
  }
};

/// A tensor, or a shard of one, to update in place.
struct Slot {
  const Rule* rule;
  Tensor weight;
  Tensor gradient;  ///< never changed
  State state;      ///< prepared
  Tensor copy;      ///< optional: also receives the new weight, in its own type
};

struct StepOptions {
  /// Scalar tensors, so that the host need not wait for them. Both are optional.
  Tensor gradient_scale;  ///< multiplies every gradient
  Tensor skip;            ///< when not zero, nothing changes
  /// Scales the gradients down to this norm, taken over all slots. 0 does not clip.
  double max_gradient_norm = 0;
  /// For shards: replaces each row of sums[slots, n] by its total over the whole tensor.
  std::function<void(const Tensor& sums)> sum_over_shards;
};

/// Returns each slot's trust ratio.
Tensor step(std::span<Slot> slots, const StepOptions& options = {});

/// Each tensor's sum of squares, as [tensors, 1] in fp64.
Tensor square_sums(const Tensors& tensors);

/// The factor that brings a gradient of this norm down to `limit`.
Tensor clipping_factor(const Tensor& norm, double limit);

}  // namespace lambent::optim
