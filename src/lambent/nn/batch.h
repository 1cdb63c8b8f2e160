#pragma once

#include <span>

#include "lambent/io/token_files.h"
#include "lambent/ops/dropout.h"

namespace lambent::nn {

/// Sequences packed end to end, with no padding. All index work is done on the host, here, so that
/// a step never waits for the device.
struct Batch {
  Tensor tokens;                   ///< [tokens]
  Tensor positions;                ///< within each document
  std::vector<int64_t> documents;  ///< where each starts
  Tensor labelled;                 ///< the tokens that have a label
  Tensor labels;
  Tensor token_keys;  ///< undefined outside training

  int64_t size() const { return tokens.size(0); }
  ops::Dropout dropout(double probability, uint32_t site) const;
};

/// A batch that predicts each token from those before it in its document. `keys` has one key for
/// each sequence, or none to turn dropout off.
Batch next_token_batch(std::span<const io::Sequence> sequences, std::span<const Key> keys,
                       at::Device device);

}  // namespace lambent::nn
