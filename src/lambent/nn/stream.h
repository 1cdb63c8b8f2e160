#pragma once

#include <functional>

#include "lambent/ops/dropout.h"

namespace lambent::nn {

/// The residual stream, [tokens, width]. Its value is sum + dropout(branch), but the addition is
/// left to the next norm, which does it in the same pass.
struct Stream {
  Tensor sum;  ///< fp32; may be undefined
  Tensor branch;
  ops::Dropout dropout;

  void add(Tensor next, ops::Dropout next_dropout);
  /// Does the addition now.
  const Tensor& settled();
  /// Drops all other rows.
  void keep(const Tensor& rows);
};

/// block(x), keeping only x for the backward pass, which runs the block again.
Stream recompute(const std::function<Stream(Stream)>& block, const Stream& x);

}  // namespace lambent::nn
