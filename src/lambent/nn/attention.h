#pragma once

#include "lambent/nn/context.h"
#include "lambent/nn/linear.h"
#include "lambent/nn/norm.h"

namespace lambent::nn {

struct AttentionOptions {
  LinearOptions input;  ///< three outputs: queries, keys, values
  LinearOptions output;
  int64_t head_width = 0;
  bool causal = true;
  int64_t window = 0;
  double scale = 1;
  double dropout = 0;
  uint32_t site = 0;
  /// Where named, each head's queries and keys are normalised.
  std::string query_norm, key_norm;
  NormOptions norm;
};

/// Self-attention within each document: [tokens, width] to the same.
class Attention {
 public:
  Attention(Store& store, AttentionOptions options);

  /// With `labelled_only`, the result has only those tokens' rows.
  Tensor operator()(const Tensor& x, const Context& context, bool labelled_only = false) const;

 private:
  /// This column's queries, keys and values, each [tokens, heads, head width].
  Tensors project(const Tensor& x, bool copy_values) const;

  AttentionOptions options_;
  const Mesh* mesh_;
  Linear input_, output_;
  std::optional<Norm> query_norm_, key_norm_;
};

}  // namespace lambent::nn
