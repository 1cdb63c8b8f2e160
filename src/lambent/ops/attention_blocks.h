#pragma once

// Attention on a list of blocks, outside autograd: all of a call's, or one step's of a ring.

#include "lambent/ops/attention.h"

namespace lambent::ops {

struct AttentionBlocks {
  /// No two share a query or a key.
  std::vector<kernels::Document> documents;
  bool causal;
  int64_t window;
  double scale;
  Dropout dropout;
  int64_t first_head;
  /// The results are fp32 sums, which these blocks join. Otherwise the blocks cover and write them.
  bool accumulate = true;
};

/// Their last dims are contiguous, and all of log_sum_exp is.
struct AttentionTensors {
  Tensor q, k, v, out, log_sum_exp;
};

/// `tokens` is how many the documents and the dropout keys are about.
void check_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options, int64_t tokens);

/// The options, resolved, with no documents yet.
AttentionBlocks rules_for(const AttentionOptions& options, int64_t width);

/// Sums start as zeros and minus infinity.
void attend(const AttentionTensors& x, const AttentionBlocks& blocks);

/// `x` has the final results, over all blocks. Of the gradients, those of `out` and (optionally)
/// `log_sum_exp` are given.
void attend_backward(const AttentionTensors& x, const AttentionTensors& gradients,
                     const AttentionBlocks& blocks);

/// attention()'s backward pass. `saved` are q, k, v and its two results, and `given` their
/// gradients, which may be undefined.
Tensors attention_backward(const Tensors& saved, const Tensors& given,
                           const AttentionOptions& options);

}  // namespace lambent::ops
