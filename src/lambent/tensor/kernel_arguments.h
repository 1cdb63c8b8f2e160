#pragma once

// From tensors to the kernels' arguments. An undefined tensor becomes an absent argument.

#include <initializer_list>

#include "lambent/kernels/kernels.h"
#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// Whether it is a plain fp32 or bf16 tensor.
bool suits_kernels(const Tensor& x);

/// The kernels, if their device has some and all defined tensors suit them. Otherwise null, and the
/// operation takes its ATen form. Throws if the tensors are on different devices.
const kernels::Table* kernels_for(std::initializer_list<std::reference_wrapper<const Tensor>> all);

inline kernels::Array array(const Tensor& x) {
  if (!x.defined()) return {};
  return {x.data_ptr(), x.scalar_type() == at::kBFloat16};
}

inline float* floats(const Tensor& x) {
  return x.defined() && !x.is_meta() ? x.data_ptr<float>() : nullptr;
}

/// x is [batch, heads, length, width], with a contiguous last dim.
inline kernels::Heads heads(const Tensor& x) {
  return {array(x), x.stride(0), x.stride(1), x.stride(2)};
}

/// x, or a copy where its last dim is not contiguous.
inline Tensor with_dense_rows(const Tensor& x) { return x.stride(-1) == 1 ? x : dense(x); }

/// [batch, heads, length, width] with each token's heads together, as linear layers want them.
Tensor empty_heads(at::IntArrayRef sizes, const at::TensorOptions& options);

}  // namespace lambent::ops
