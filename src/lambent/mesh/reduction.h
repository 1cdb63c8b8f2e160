#pragma once

#include <c10/core/ScalarType.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "lambent/mesh/rounds.h"

namespace lambent::mesh {

/// 16-bit floats are combined in fp32 and rounded once. Throws for an operation that is not built.
Reduction reduction_for(const c10d::ReduceOp& operation, at::ScalarType dtype);

}  // namespace lambent::mesh
