#pragma once

// What a parameter holds of the model's logical tensors. Initialising, loading, saving, clipping
// and trust ratios all work from this, so none of them knows about fused layers or layouts.

#include <optional>
#include <string>

#include "lambent/base/arithmetic.h"
#include "lambent/base/random.h"
#include "lambent/tensor/tensor.h"

namespace lambent {

/// A tensor as a Hugging Face checkpoint names it. Here a matrix is always [outputs, inputs], and
/// a vector is one column.
struct LogicalTensor {
  std::string name;
  int64_t rows = 0;
  int64_t columns = 1;
  bool vector = false;
  bool transposed = false;     ///< in checkpoints, as GPT-2's are
  std::vector<int64_t> shape;  ///< in checkpoints, where it has other dims, as a convolution does

  float mean = 0;  ///< of the initial values
  float deviation = 0;
  std::optional<int64_t> zero_row;
  std::optional<at::ScalarType> dtype;  ///< for compute, instead of the store's

  std::vector<int64_t> checkpoint_shape() const;
  /// Views a tensor of checkpoint_shape() as [rows, columns], and back.
  Tensor from_checkpoint(const Tensor& x) const;
  Tensor to_checkpoint(const Tensor& x) const;
};

struct Box {
  Range rows, columns;

  int64_t size() const { return rows.size() * columns.size(); }
  /// This part of a [rows, columns] tensor.
  Tensor of(const Tensor& whole) const;
};

/// A box of a logical tensor, stored row by row at `offset` in some flat tensor.
struct Piece {
  size_t tensor = 0;
  Box box;
  int64_t offset = 0;

  /// Its values, as [rows, columns].
  Tensor in(const Tensor& flat) const;
  /// What lies at offsets [0, size): the end of a row, whole rows, and the start of a row.
  std::vector<Piece> within(int64_t size) const;
};

/// The starting values of a box. Each depends on the key, the name and its place in the whole.
Tensor initial_values(const LogicalTensor& tensor, const Box& box, Key key);

}  // namespace lambent
