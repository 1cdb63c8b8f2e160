#pragma once

#include "lambent/models/readout.h"
#include "lambent/models/stem.h"
#include "lambent/nn/attention.h"
#include "lambent/nn/head.h"
#include "lambent/nn/mlp.h"

namespace lambent::models {

class Block {
 public:
  Block(Store& store, const TransformerConfig& config, int64_t layer);

  /// The last block goes on with the labelled tokens alone once its attention has seen the others.
  nn::Stream operator()(nn::Stream x, const nn::Context& context) const;

 private:
  bool pre_norm_, last_;
  double dropout_;
  uint32_t site_;
  nn::Norm attention_norm_;
  nn::Attention attention_;
  nn::Norm mlp_norm_;
  nn::Mlp mlp_;
};

struct ForwardOptions {
  bool recompute = false;
  nn::KeyValueCache* cache = nullptr;
};

/// A model of any family, whose parameters live in `store`.
class Transformer {
 public:
  Transformer(Store& store, TransformerConfig config);

  const TransformerConfig& config() const { return config_; }
  /// This stage's part of the model. The last gives what the head takes, [labelled tokens,
  /// embedding width]. Another gives the fp32 stream, which is the next one's `input`.
  Tensor features(const nn::Batch& batch, const ForwardOptions& options = {},
                  const Tensor& input = {}) const;
  std::vector<int64_t> input_shape(const nn::Batch& batch) const;
  const nn::Head& head() const { return head_; }

 private:
  // In the order of use, which is the order in which the store gets their parameters.
  TransformerConfig config_;
  const Mesh* mesh_;
  std::optional<Stem> stem_;
  std::optional<nn::Rotary> rotary_;
  std::vector<Block> blocks_;
  std::optional<Readout> readout_;
  nn::Head head_;
};

}  // namespace lambent::models
