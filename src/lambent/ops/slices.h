#pragma once

#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// Cuts x[rows, columns] into parts of these widths. They are views, or with `copy` tensors of
/// their own, so that keeping one does not keep all of x.
Tensors split_columns(const Tensor& x, const std::vector<int64_t>& widths, bool copy);

/// x[rows], for distinct int64 `rows`. An undefined x stays so.
Tensor select_rows(const Tensor& x, const Tensor& rows);

}  // namespace lambent::ops
