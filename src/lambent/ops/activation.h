#pragma once

#include <string_view>

#include "lambent/kernels/kernels.h"
#include "lambent/tensor/tensor.h"

namespace lambent::ops {

using kernels::Activation;

/// Takes the names that transformers uses.
Activation activation_named(std::string_view name);

/// f(x + bias); the bias may be undefined. When `gated`, the last dim is halved: the result is
/// f(first half) * second half, which with silu is SwiGLU.
Tensor activate(const Tensor& x, const Tensor& bias, Activation function, bool gated = false);

}  // namespace lambent::ops
