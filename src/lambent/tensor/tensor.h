#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace lambent {

using at::Tensor;
using Tensors = std::vector<Tensor>;

/// Like at::empty, but on the CPU the memory comes from the pool (base/pool.h).
Tensor pooled_empty(at::IntArrayRef sizes, const at::TensorOptions& options);
Tensor pooled_empty(at::IntArrayRef sizes, at::IntArrayRef strides,
                    const at::TensorOptions& options);

/// The most bytes that tensors took at one time since the last reset. On the CPU, pooled ones.
int64_t peak_bytes(at::Device device);
void reset_peak_bytes(at::Device device);

/// A contiguous copy in pooled memory, outside autograd.
Tensor pooled_copy(const Tensor& x, at::ScalarType dtype);

/// x, or a pooled copy where it is not contiguous or of this type. Undefined stays undefined.
Tensor dense(const Tensor& x, at::ScalarType dtype);
Tensor dense(const Tensor& x);

/// The type that sums of x are taken in: fp32, or fp64 for fp64.
at::ScalarType sum_type(const Tensor& x);

}  // namespace lambent
