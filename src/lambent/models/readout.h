#pragma once

#include "lambent/models/transformer_config.h"
#include "lambent/nn/batch.h"
#include "lambent/nn/linear.h"

namespace lambent::models {

/// From the stream that leaves the last block to what the head takes.
class Readout {
 public:
  Readout(Store& store, const TransformerConfig& config);

  Tensor operator()(nn::Stream x, const nn::Batch& batch) const;

 private:
  ops::Activation activation_;
  double pooler_dropout_;
  uint32_t site_;
  std::optional<nn::Norm> final_norm_, transform_norm_;
  std::optional<nn::Linear> project_out_, transform_, pooler_;
};

}  // namespace lambent::models
