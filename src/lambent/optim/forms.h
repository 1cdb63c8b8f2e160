#pragma once

// The forms of step(). Clipping is already folded into the gradient scale. For the kernels, all
// tensors of a slot are dense, with the same strides.

#include "lambent/kernels/kernels.h"
#include "lambent/optim/step.h"

namespace lambent::optim {

/// For either kind of kernel. It tells autograd that the weight changes.
kernels::Update update_for(const Slot& slot);

Tensor cpu_step(const kernels::Table& table, std::span<const Slot> slots,
                const StepOptions& options);
Tensor cpu_square_sums(const kernels::Table& table, const Tensors& tensors);

Tensor card_step(const kernels::CardTable& table, std::span<const Slot> slots,
                 const StepOptions& options);
Tensor card_square_sums(const kernels::CardTable& table, const Tensors& tensors);

/// In ATen, for any device and type.
Tensor plain_step(std::span<const Slot> slots, const StepOptions& options);
Tensor plain_square_sums(const Tensors& tensors);

}  // namespace lambent::optim
