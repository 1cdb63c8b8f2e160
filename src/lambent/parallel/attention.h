#pragma once

#include "lambent/ops/attention.h"
#include "lambent/parallel/sequence_split.h"

namespace lambent {
namespace parallel {

/// To cut the heads into `parts`, each with key heads of its own, some key heads must be repeated.
/// These are the ones to take, from x[tokens, key heads, width], for the parts in `wanted`.
Tensor key_heads_for(const Tensor& x, int64_t heads, int64_t parts, Range wanted);

}  // namespace parallel

namespace ops {

struct SplitOptions {
  std::string mode = "auto";  ///< or "ring" or "ulysses"
  bool log_sum_exp = false;   ///< whether the result needs it
};

/// attention() on sequences that are split over ranks: Ulysses among neighbours, and a ring across
/// them. Every rank of the group must call it, and run its backward pass.
///   q: [batch, heads, length here, width]    k, v: [batch, key heads, length here, width]
/// Taken row by row, those are the tokens of split.mine(). The documents and the dropout keys in
/// `options` are those of all tokens, so the result does not depend on the split.
AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v,
                          AttentionOptions options, const parallel::SequenceSplit& split,
                          const SplitOptions& how = {});

}  // namespace ops
}  // namespace lambent
