#pragma once

#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// Cuts x[rows, columns] into parts of these widths. They are views, but with `copy_last` the last
/// is a tensor of its own, so that keeping it does not keep all of x.
Tensors split_columns(const Tensor& x, const std::vector<int64_t>& widths, bool copy_last);

/// x[rows], for distinct int64 `rows`. An undefined x stays so.
Tensor select_rows(const Tensor& x, const Tensor& rows);

}  // namespace lambent::ops
