#pragma once

// How torch's autocast and autograd treat Lambent's operators, written once for all of them.

#include <ATen/core/dispatch/Dispatcher.h>

namespace lambent::ops {

/// The kernel for the autocast keys: the first `count` arguments take autocast's type.
void cast_and_call(size_t count, const c10::OperatorHandle& op, torch::jit::Stack* stack);

/// The kernel for the autograd key. On plain tensors the operation attaches its own backward pass.
/// A compiler's tensors cannot enter it, so for them the pass is the operator NAME_backward.
void differentiate(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack);

/// NAME_backward takes NAME's arguments, `Tensor[] results` and their gradients, `Tensor?[] given`.
/// It returns a gradient for each floating-point tensor among the arguments, contiguous. This
/// kernel finds them by running NAME again.
void backward_by_rerun(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace lambent::ops
