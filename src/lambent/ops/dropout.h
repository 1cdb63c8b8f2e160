#pragma once

#include "lambent/base/arithmetic.h"
#include "lambent/base/random.h"
#include "lambent/kernels/kernels.h"
#include "lambent/tensor/tensor.h"

namespace lambent::ops {

/// Keyed dropout. A mask is a function of the token's key, the site and the column, so kernels
/// draw it as they go and none is stored.
struct Dropout {
  double probability = 0;
  Tensor token_keys;         ///< int32, one for each token; see write_token_keys
  uint32_t site = 0;         ///< tells apart the places in a model that drop
  int64_t first_column = 0;  ///< where a tensor has only some of each token's features
  uint64_t seed = 0;         ///< of these tokens, for a vendor's kernel that draws its own mask

  bool on() const { return probability > 0; }

  /// Checks the probability, the number of keys and their device.
  void check(const Tensor& x, int64_t tokens) const;
  kernels::Dropout for_kernel() const;

  /// The ATen form: whether each is kept, as [tokens.size(), columns.size()].
  Tensor kept(Range tokens, int64_t head, Range columns) const;
  /// Drops from x, whose last dim is the features. An ATen form too: the norms fuse it.
  Tensor operator()(const Tensor& x) const;
};

/// The keys of an example's tokens at `positions`.
void write_token_keys(Key example, Range positions, int32_t* out);

/// Dropout for [examples, length] tokens.
Dropout seeded_dropout(double probability, Key key, int64_t examples, int64_t length,
                       at::Device device);

}  // namespace lambent::ops
