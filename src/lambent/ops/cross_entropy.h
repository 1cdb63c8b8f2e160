#pragma once

// A model's head fused with its loss. The logits exist for one chunk of tokens at a time, in fp32,
// and the gradients are taken while they do.

#include "lambent/mesh/group.h"

namespace lambent::ops {

/// Each chunk reads the weight twice and rewrites its gradient; this many tokens pay for that. A
/// card needs more, and takes as many as make half a GiB of logits.
constexpr int64_t kHeadChunkTokens = 512;

/// Where the gradients of scale * (sum of the losses) go. Any may be undefined.
struct HeadGradients {
  double scale = 1;
  Tensor x;                 ///< overwritten
  Tensor weight;            ///< fp32
  bool accumulate = false;  ///< into `weight`
  Tensor bias;              ///< fp32; added to
  bool logits = false;      ///< return their gradient; for one chunk at most
};

struct TokenLosses {
  Tensor losses;     ///< [tokens], fp64
  Tensor hits;       ///< [tokens], 1 where the label was the likeliest class
  Tensor of_logits;  ///< if it was asked for, in the type of x
};

/// Each member of the group has the same tokens and the next classes, perhaps none. All get the
/// whole losses, and their own term of the gradient of x.
struct ClassSplit {
  Group group;
  int64_t first = 0;
  std::optional<int64_t> all_classes;
};

/// Cross-entropy of x[tokens, width] weight[classes, width]' + bias with int64 labels[tokens],
/// which must all be valid classes. Outside autograd.
TokenLosses head_losses(const Tensor& x, const Tensor& weight, const Tensor& labels,
                        const HeadGradients& gradients = {}, const ClassSplit& split = {},
                        const Tensor& bias = {});

/// The differentiable form, for x[..., width]: the mean loss over labels other than `ignore_index`,
/// on which no work is done. With no such label it is 0. The weight is cast to the type of x.
Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& labels,
                            int64_t ignore_index = -100);

}  // namespace lambent::ops
