#pragma once

// The pieces of a linear layer, outside autograd: the layer orders them itself.

#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// out[m, n] = a[m, k] b[k, n] + bias, added to out if `accumulate`. a and b have one type and
/// may be transposed views; out has that type or fp32, and contiguous rows. Sums are in fp32.
void matmul_into(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate = false,
                 const Tensor& bias = {});

/// The sum of the rows of x[rows, columns], in fp32.
Tensor sum_rows(const Tensor& x);

}  // namespace lambent::ops
