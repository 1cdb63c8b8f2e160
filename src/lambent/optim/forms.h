#pragma once

// The two forms of step(). Clipping is already folded into the gradient scale.

#include "lambent/kernels/kernels.h"
#include "lambent/optim/step.h"

namespace lambent::optim {

/// On the CPU kernels. In each slot, all tensors are dense, with the same strides.
Tensor fused_step(const kernels::Table& table, std::span<const Slot> slots,
                  const StepOptions& options);
Tensor fused_square_sums(const kernels::Table& table, const Tensors& tensors);

/// In ATen, for any device and type.
Tensor plain_step(std::span<const Slot> slots, const StepOptions& options);

}  // namespace lambent::optim
