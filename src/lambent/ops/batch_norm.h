#pragma once

#include "lambent/mesh/group.h"

namespace lambent::ops {

struct BatchNormResult {
  Tensor out;
  Tensor mean, variance;  ///< [channels]; the variance is unbiased, for running statistics
};

/// Batch norm in training, of x[batch, channels, ...] on all members together, as if it were one
/// batch. All must call it, and run its backward pass. The weight and the bias may be undefined.
BatchNormResult batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                           const Group& group);

}  // namespace lambent::ops
