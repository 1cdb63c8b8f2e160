#pragma once

// norm() in ATen, for any device and type, and what its kernel form shares with that.

#include <algorithm>
#include <array>

#include "lambent/ops/norm.h"

namespace lambent::ops {

/// What multiplies or is added to each row: undefined, one vector, or one for each segment.
struct NormVectors {
  Tensor weight, bias, gate;

  bool by_segment() const {
    return std::ranges::any_of(std::array{&weight, &bias, &gate},
                               [](const Tensor* x) { return x->defined() && x->dim() == 2; });
  }
};

inline bool is_split(const NormOptions& options) {
  return options.group != nullptr && !options.group->alone();
}

/// From means over the `features` here to means over all.
Tensor whole_mean(const Tensor& means, int64_t features, const NormOptions& options);

NormResult plain_norm(const Tensor& x, const Tensor& residual, const NormVectors& vectors,
                      const NormOptions& options);

}  // namespace lambent::ops
