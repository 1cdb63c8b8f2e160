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
};

struct NormResult {
  Tensor out;
  Tensor sum;  ///< in the residual's type
};

/// sum = residual + dropout(x);  out = normalised(sum) * weight + bias, over the last dim.
/// The residual, the weight and the bias may be undefined.
NormResult norm(const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
                const NormOptions& options = {});

/// The sum alone.
Tensor add_residual(const Tensor& x, const Tensor& residual, const Dropout& dropout);

}  // namespace lambent::ops
