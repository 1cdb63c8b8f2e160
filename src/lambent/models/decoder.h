#pragma once

#include "lambent/models/decoder_config.h"
#include "lambent/nn/attention.h"
#include "lambent/nn/embedding.h"
#include "lambent/nn/head.h"
#include "lambent/nn/mlp.h"

namespace lambent::models {

class DecoderBlock {
 public:
  DecoderBlock(Store& store, const DecoderConfig& config, int64_t layer);

  nn::Stream operator()(nn::Stream x, const nn::Context& context) const;

 private:
  bool pre_norm_;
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

/// A causal language model, whose parameters live in `store`.
class Decoder {
 public:
  Decoder(Store& store, DecoderConfig config);

  const DecoderConfig& config() const { return config_; }

  /// What the head takes: [tokens, embedding width].
  Tensor features(const nn::Batch& batch, const ForwardOptions& options = {}) const;
  const nn::Head& head() const { return head_; }

 private:
  nn::Stream embed(const nn::Batch& batch) const;

  // In the order of use, which is the order in which the store gets their parameters.
  DecoderConfig config_;
  nn::Embedding tokens_;
  std::optional<nn::Linear> project_in_;
  std::optional<nn::Embedding> positions_;
  std::optional<nn::Rotary> rotary_;
  std::vector<DecoderBlock> blocks_;
  std::optional<nn::Norm> final_norm_;
  std::optional<nn::Linear> project_out_;
  nn::Head head_;
};

constexpr const char* kHeadWeight = "lm_head.weight";

}  // namespace lambent::models
