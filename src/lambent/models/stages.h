#pragma once

#include "lambent/models/transformer_config.h"

namespace lambent::models {

/// Operations for each token in a forward pass. Each half of the backward pass has as many.
struct Work {
  double block, head;
};
Work work_per_token(const TransformerConfig& config, int64_t context);

/// The block that each pipeline stage starts with, so that the slowest is as quick as can be. The
/// first also has the embedding, which costs next to nothing, and the last has the head, and
/// perhaps no block. There are at most layers + 1 stages.
std::vector<int64_t> first_blocks(const TransformerConfig& config, int64_t stages, int64_t context);

}  // namespace lambent::models
