#pragma once

// The one door to torch's autograd, whose headers take longer to compile than all that uses them.

#include <functional>

#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// From the saved tensors and the outputs' gradients (undefined for an output that was not used)
/// to the inputs' gradients. It must hold no activation itself: those belong in `saved`, which
/// autograd frees as soon as it can.
using Backward = std::function<Tensors(const Tensors& saved, const Tensors& gradients)>;

/// Records that `outputs`, which were computed outside autograd, depend on `inputs`. Inputs and
/// saved tensors may be undefined.
Tensors attach_backward(const Tensors& inputs, Tensors outputs, const Tensors& saved,
                        Backward backward);

/// Whether the result of an operation on x would be recorded.
bool wants_gradient(const Tensor& x);

/// Runs the backward pass from those outputs that are recorded and have a gradient.
void backpropagate(const Tensors& outputs, const Tensors& gradients);

/// function(inputs), keeping the inputs alone: the backward pass runs it again. Keyed randomness
/// makes the second run equal the first.
Tensors recompute(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs);

}  // namespace lambent::ops
