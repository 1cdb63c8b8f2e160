#pragma once

#include <optional>

#include "lambent/mesh/group.h"
#include "lambent/ops/dropout.h"

namespace lambent::ops {

struct NormOptions {
  bool centred = true;  ///< layer norm; otherwise RMS norm
  double eps = 1e-5;
  Dropout dropout;
  std::optional<at::ScalarType> dtype;  ///< of `out`; x's by default
  /// Where each member of `group` has its even share of `width` features. All must then call.
  const Group* group = nullptr;
  int64_t width = 0;
  bool normalises = true;  ///< otherwise `out` is the sum, in its own type
  /// Row counts. The weight, the bias and the gate may then be [segments, width]. Not with dropout
  /// or a group.
  std::vector<int64_t> segments;
};

struct NormResult {
  Tensor out;
  Tensor sum;  ///< in the residual's type
};

/// sum = residual + gate * dropout(x);  out = normalised(sum) * weight + bias, over the last dim.
/// The residual, the weight and the bias may be undefined. A gate needs a residual and segments.
NormResult norm(const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
                const NormOptions& options = {}, const Tensor& gate = {});

}  // namespace lambent::ops
