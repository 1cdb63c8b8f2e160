#pragma once

#include <span>

#include "lambent/mesh/mesh.h"
#include "lambent/ops/dropout.h"
#include "lambent/parallel/sequence_split.h"

namespace lambent::nn {

/// As in transformers.
constexpr int64_t kNoLabel = -100;

/// One sequence, on the host.
struct Example {
  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;           ///< for each position: what its output should be
  std::vector<int64_t> documents = {0};  ///< where each starts
  std::vector<int64_t> types;            ///< all 0 if empty
  Tensor patches;                        ///< of an image, instead of tokens: [positions, values]
};

/// The example that predicts each token from those before it in its document.
Example next_token_example(std::vector<int64_t> tokens, std::vector<int64_t> documents = {0});

/// Examples packed end to end, with no padding. All index work is done on the host, here, so that
/// a step never waits for the device.
struct Batch {
  // Of all the tokens:
  parallel::SequenceSplit split;
  std::vector<int64_t> documents;  ///< where each starts
  Tensor all_keys;                 ///< for dropout; undefined outside training
  uint64_t seed = 0;               ///< see ops::Dropout
  // Of those on this rank:
  Tensor tokens, types;
  Tensor patches;    ///< undefined if there are none
  Tensor positions;  ///< within each document
  Tensor labelled;   ///< the tokens that have a label
  Tensor labels;
  Tensor token_keys;
  int64_t first_feature = 0;  ///< of the stream, in this rank's column of the grid

  int64_t size() const { return positions.size(0); }
  /// For the stream, or for its labelled rows.
  ops::Dropout dropout(double probability, uint32_t site, bool labelled_only = false) const;
};

/// This rank's part of the examples, for a model of this width. `keys` has one key for each, or
/// none to turn dropout off.
Batch pack(std::span<const Example> examples, std::span<const Key> keys, int64_t width,
           at::Device device, const Mesh& mesh = {});

}  // namespace lambent::nn
