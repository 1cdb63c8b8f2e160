#pragma once

#include <span>

#include "lambent/io/token_files.h"
#include "lambent/ops/dropout.h"
#include "lambent/parallel/sequence_split.h"

namespace lambent::nn {

/// Sequences packed end to end, with no padding. All index work is done on the host, here, so that
/// a step never waits for the device.
struct Batch {
  // Of all the tokens:
  parallel::SequenceSplit split;
  std::vector<int64_t> documents;  ///< where each starts
  Tensor all_keys;                 ///< for dropout; undefined outside training

  // Of those on this rank:
  Tensor tokens;
  Tensor positions;  ///< within each document
  Tensor labelled;   ///< the tokens that have a label
  Tensor labels;
  Tensor token_keys;
  int64_t first_feature = 0;  ///< of the stream, in this rank's column of the grid

  int64_t size() const { return tokens.size(0); }
  /// For the stream.
  ops::Dropout dropout(double probability, uint32_t site) const;
};

/// This rank's part of a batch that predicts each token from those before it in its document.
/// `keys` has one key for each sequence, or none to turn dropout off.
Batch next_token_batch(std::span<const io::Sequence> sequences, std::span<const Key> keys,
                       at::Device device, const Group& sequence_group = {});

}  // namespace lambent::nn
