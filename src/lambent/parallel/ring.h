#pragma once

#include "lambent/ops/attention.h"
#include "lambent/parallel/sequence_split.h"

namespace lambent::parallel {

/// Ranks that hold the same heads of other tokens. They are `stride` apart in the group.
struct Ring {
  Group group;
  int64_t stride = 1;
  std::vector<Spans> places;  ///< the mirrored chunks that each holds

  int64_t size() const { return std::ssize(places); }
  int64_t place() const { return group.rank() / stride; }
};

/// Blockwise attention: keys and values go round the ring, each block while the one before is in
/// use. `options` are about all the tokens, and its documents list every start.
///   q: [1, heads, tokens here, width]    k, v: [1, key heads, tokens here, width]
ops::AttentionResult ring_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Ring& ring, const ops::AttentionOptions& options);

}  // namespace lambent::parallel
