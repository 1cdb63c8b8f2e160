#pragma once

#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// Rotary positions, pairing features i and i + width / 2 as Hugging Face models do.
///   x: [batch, heads, length, width]    cos, sin: [length, width / 2], or that for each sequence
/// With `neighbours`, the pairs are 2 i and 2 i + 1, as in video models. Angles take no gradient.
Tensor rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, bool neighbours = false);

}  // namespace lambent::ops
