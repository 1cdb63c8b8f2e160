#pragma once

// Attention as diffusers lays it out. Queries, keys and values have a matrix each, so that a
// pipeline's own weights serve as they are.

#include "lambent/nn/linear.h"
#include "lambent/nn/norm.h"
#include "lambent/nn/rotary.h"
#include "lambent/parallel/sequence_split.h"

namespace lambent::nn {

struct VideoAttentionOptions {
  enum class Norms : uint8_t { none, layer_on_each_head, rms_across_heads };

  std::string name;
  int64_t heads = 0, head_width = 0;
  bool bias = true;  ///< of queries, keys and values
  Norms norms = Norms::none;
  double eps = 1e-6;
};

/// All take and return [tokens, width], with each sample's tokens together, and have no mask.
class VideoAttention {
 public:
  VideoAttention(Store& store, VideoAttentionOptions options);

  /// Within each of `count` equal stretches of x: a frame's patches.
  Tensor within(const Tensor& x, int64_t count) const;
  /// Each patch along the frames, for x of [samples, this rank's frames, patches]. The ranks trade
  /// frames for patches before it, and back after.
  Tensor along_frames(const Tensor& x, int64_t samples, int64_t frames, int64_t patches,
                      const Group& group) const;
  /// Over each sample's tokens on all ranks. The angles, if defined, turn neighbouring features.
  Tensor over_all(const Tensor& x, const parallel::SequenceSplit& split,
                  const Angles& angles) const;

  /// Cross-attention, in two parts: keys and values need only the text, [samples * words, width].
  Tensors keys_and_values(const Tensor& text, int64_t samples) const;
  Tensor to_text(const Tensor& x, const Tensors& keys_and_values) const;

 private:
  enum Part : uint8_t { kQuery, kKey, kValue };

  /// As [batch, heads * `folded`, length, head width], from rows that are [batch, length, folded].
  Tensor project(Part part, const Tensor& x, int64_t batch, int64_t folded = 1) const;
  Tensor self_attention(const Tensor& x, int64_t batch, int64_t folded) const;
  Tensor output(const Tensor& heads) const;

  VideoAttentionOptions options_;
  std::vector<Linear> inputs_;
  std::vector<Norm> norms_;
  std::optional<Linear> output_;
};

}  // namespace lambent::nn
