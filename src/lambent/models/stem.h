#pragma once

#include "lambent/models/transformer_config.h"
#include "lambent/nn/batch.h"
#include "lambent/nn/embedding.h"
#include "lambent/nn/linear.h"

namespace lambent::models {

/// From tokens or patches to the stream that enters the first block.
class Stem {
 public:
  Stem(Store& store, const TransformerConfig& config);

  nn::Stream operator()(const nn::Batch& batch) const;
  /// Of the tokens, for a tied head.
  Parameter embedding() const { return tokens_.value().weight(); }

 private:
  Tensor embed_patches(const nn::Batch& batch) const;

  double dropout_;
  int64_t position_offset_;
  Range patch_values_;  // that this column of the grid takes
  std::optional<nn::Embedding> tokens_, positions_, types_;
  std::optional<nn::Linear> project_in_, patches_;
  Parameter class_token_;
  std::optional<nn::Norm> norm_;
};

}  // namespace lambent::models
