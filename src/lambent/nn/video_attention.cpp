#include "lambent/nn/video_attention.h"

#include <ATen/ops/cat.h>

#include "lambent/mesh/collectives.h"
#include "lambent/ops/rotary.h"
#include "lambent/parallel/attention.h"

namespace lambent::nn {
namespace {

/// x is [samples, frames, patches, width], whole in the dim `from` and this rank's part of `total`
/// in the other of the two. The result is the other way round.
Tensor trade(const Tensor& x, int64_t from, int64_t total, const Group& group) {
  if (group.alone()) return x;
  const int64_t to = 3 - from;
  Tensors outgoing;
  std::vector<int64_t> sent, received;
  std::vector<std::vector<int64_t>> shapes(group.size(), x.sizes().vec());
  for (int64_t rank = 0; rank < group.size(); ++rank) {
    const Range theirs = even_part(x.size(from), group.size(), rank);
    sent.push_back(
        outgoing.emplace_back(x.slice(from, theirs.begin, theirs.end).flatten(0, 2)).size(0));
    shapes[rank][from] = group.part_of(x.size(from)).size();
    shapes[rank][to] = even_part(total, group.size(), rank).size();
    received.push_back(shapes[rank][0] * shapes[rank][1] * shapes[rank][2]);
  }
  Tensors parts = all_to_all(at::cat(outgoing), received, sent, group).split_with_sizes(received);
  for (int64_t rank = 0; rank < group.size(); ++rank) parts[rank] = parts[rank].view(shapes[rank]);
  return at::cat(parts, to);
}

}  // namespace

VideoAttention::VideoAttention(Store& store, VideoAttentionOptions options)
    : options_(std::move(options)) {
  using enum VideoAttentionOptions::Norms;
  const VideoAttentionOptions& o = options_;
  const int64_t width = o.heads * o.head_width;
  for (const char* part : {".to_q", ".to_k", ".to_v"})
    inputs_.emplace_back(store, plain_linear(o.name + part, width, width, o.bias));
  for (const char* part : {".norm_q", ".norm_k"}) {
    const bool each = o.norms == layer_on_each_head;
    if (o.norms != none)
      norms_.emplace_back(store, o.name + part, each ? o.head_width : width,
                          NormOptions{each, o.eps});
  }
  output_.emplace(store, plain_linear(o.name + ".to_out.0", width, width));
}

Tensor VideoAttention::project(Part part, const Tensor& x, int64_t batch, int64_t folded) const {
  Tensor y = inputs_[part](x);
  if (part < norms_.size()) {
    const bool each = options_.norms == VideoAttentionOptions::Norms::layer_on_each_head;
    y = norms_[part].each_head(each ? y.unflatten(1, {options_.heads, options_.head_width}) : y);
  }
  return y.view({batch, x.size(0) / (batch * folded), folded * options_.heads, options_.head_width})
      .transpose(1, 2);
}

Tensor VideoAttention::output(const Tensor& heads) const {
  const int64_t width = options_.heads * options_.head_width;
  return (*output_)(heads.transpose(1, 2).reshape({heads.numel() / width, width}));
}

Tensor VideoAttention::self_attention(const Tensor& x, int64_t batch, int64_t folded) const {
  if (x.size(0) == 0) return x;  // more ranks than frames
  const auto part = [&](Part which) { return project(which, x, batch, folded); };
  const Tensors qkv{part(kQuery), part(kKey), part(kValue)};
  return output(ops::attention(qkv[0], qkv[1], qkv[2], {.causal = false}).out);
}

Tensor VideoAttention::within(const Tensor& x, int64_t count) const {
  return self_attention(x, count, 1);
}

Tensor VideoAttention::along_frames(const Tensor& x, int64_t samples, int64_t frames,
                                    int64_t patches, const Group& group) const {
  const Tensor by_patch =
      trade(x.view({samples, group.part_of(frames).size(), patches, x.size(1)}), 2, frames, group);
  // Taking patches for more heads leaves every token where it is.
  const Tensor out = self_attention(by_patch.flatten(0, 2), samples, by_patch.size(2));
  return trade(out.view(by_patch.sizes()), 1, patches, group).flatten(0, 2);
}

Tensor VideoAttention::over_all(const Tensor& x, const parallel::SequenceSplit& split,
                                const Angles& angles) const {
  const auto part = [&](Part which) {
    const Tensor y = project(which, x, std::ssize(split.lengths));
    return which != kValue && angles.cos.defined()
               ? ops::rotary(y, angles.cos, angles.sin, /*neighbours=*/true)
               : y;
  };
  const Tensors qkv{part(kQuery), part(kKey), part(kValue)};
  return output(ops::attention(qkv[0], qkv[1], qkv[2], {.causal = false}, split).out);
}

Tensors VideoAttention::keys_and_values(const Tensor& text, int64_t samples) const {
  return {project(kKey, text, samples), project(kValue, text, samples)};
}

Tensor VideoAttention::to_text(const Tensor& x, const Tensors& keys_and_values) const {
  const Tensor& keys = keys_and_values[0];
  return output(
      ops::attention(project(kQuery, x, keys.size(0)), keys, keys_and_values[1], {.causal = false})
          .out);
}

}  // namespace lambent::nn
