#pragma once

#include "lambent/mesh/group.h"

namespace lambent {

/// Rank (i, j) of R x C. `row` is the C ranks that share i, and `column` the R that share j.
struct Grid {
  Group row, column;
};

namespace ops {

/// y = x w' + bias on a grid, for a model that keeps its own parameters. Every rank must call it,
/// and run its backward pass. The bias may be undefined; the product is in the type of x.
///   x: [..., in / C]   w: [out / C, in / R]   bias: [out / C]   y: [..., out / C]
/// Each row of the grid has tokens of its own, and gradients are those of the sum of their losses.
Tensor grid_linear(const Tensor& x, const Tensor& w, const Tensor& bias, const Grid& grid);

}  // namespace ops
}  // namespace lambent
