#pragma once

#include <optional>

#include "lambent/ops/dropout.h"

namespace lambent::ops {

struct AttentionOptions {
  bool causal = true;
  /// A query sees only keys that are fewer than this many positions away. 0 sets no limit.
  int64_t window = 0;
  /// Of the scores. 1 / sqrt(width) by default.
  std::optional<double> scale;
  /// Where packed documents start, ascending, among the batch * length tokens taken row by row.
  /// Each row starts one too. No token attends outside its document.
  std::vector<int64_t> documents;
  Dropout dropout;
  int64_t first_head = 0;  ///< for dropout, where these heads are some of a layer's
};

struct AttentionResult {
  Tensor out;          ///< [batch, heads, length, width]
  Tensor log_sum_exp;  ///< [batch, heads, length], fp32, of the scaled scores before dropout
};

/// softmax(scale q k') v, in memory that is linear in the length. Both results are differentiable.
///   q: [batch, heads, length, width]    k, v: [batch, key heads, keys, width]
/// The key heads divide the heads. When the lengths differ, the last query stands at the last key,
/// as with a key-value cache. A query that sees no key gives zeros and minus infinity.
AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v,
                          const AttentionOptions& options = {});

}  // namespace lambent::ops
