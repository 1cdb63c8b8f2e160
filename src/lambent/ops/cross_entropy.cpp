#include "lambent/ops/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "lambent/base/arithmetic.h"
#include "lambent/base/error.h"
#include "lambent/mesh/collectives.h"
#include "lambent/ops/matmul.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/device.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

enum Field : uint8_t { kTop, kLogSum, kTarget, kHit };  // of kernels::SoftmaxRow

/// Makes each row of `results` that of all classes, but for its top.
void combine_rows(const Tensor& results, const Group& group) {
  if (group.alone()) return;
  const Tensors parts = all_gather(results.unsqueeze(0), group).unbind(2);
  results.select(1, kLogSum).copy_(parts[kLogSum].logsumexp(0));
  results.select(1, kTarget).copy_(parts[kTarget].amax(0));
  results.select(1, kHit).copy_(parts[kHit].gather(0, parts[kTop].argmax(0, /*keepdim=*/true))[0]);
}

Tensor plain_softmax(const Tensor& logits, const Tensor& labels, const Tensor& results,
                     std::optional<double> scale, const Group& group) {
  const Tensor column = labels.clamp(0, logits.size(1) - 1).unsqueeze(1);
  const Tensor here = column.squeeze(1) == labels;
  const auto [top, best] = logits.max(1);
  results.select(1, kTop).copy_(top);
  results.select(1, kTarget)
      .copy_(logits.gather(1, column).squeeze(1).masked_fill(~here, -INFINITY));
  results.select(1, kHit).copy_(best == labels);
  const Tensor weights = logits.sub_(top.unsqueeze(1)).exp_();
  results.select(1, kLogSum).copy_(weights.sum(1).to(at::kDouble).log() + top);
  combine_rows(results, group);
  if (!scale) return {};
  weights.mul_((top - results.select(1, kLogSum)).exp().to(weights.scalar_type()).unsqueeze(1));
  return weights.scatter_add_(1, column, -here.to(weights.scalar_type()).unsqueeze(1)).mul_(*scale);
}

/// Fills results[rows, 4] from the logits, which it uses up. Returns their gradient in `dtype`, if
/// a scale is given.
Tensor softmax_rows(const Tensor& logits, const Tensor& labels, const Tensor& results,
                    std::optional<double> scale, at::ScalarType dtype, const Group& group) {
  if (logits.size(1) == 0) {
    combine_rows(results.fill_(-INFINITY), group);
    return logits.to(dtype);
  }
  const kernels::Table* table = kernels_for({logits});
  if (table == nullptr || (dtype != at::kFloat && dtype != at::kBFloat16)) {
    const Tensor gradient = plain_softmax(logits, labels, results, scale, group);
    return scale ? gradient.to(dtype) : gradient;
  }
  Tensor gradient = scale ? logits.view(dtype).narrow(1, 0, logits.size(1)) : Tensor();
  kernels::CrossEntropy args{
      .rows = logits.size(0),
      .classes = logits.size(1),
      .logits = floats(logits),
      .stride = logits.stride(0),
      .labels = static_cast<const int64_t*>(labels.const_data_ptr()),
      .results = static_cast<kernels::SoftmaxRow*>(results.data_ptr()),
      .gradient = {array(gradient), scale ? gradient.stride(0) : 0},
      .scale = static_cast<float>(scale.value_or(1)),
      .phase = group.alone() ? kernels::Phase::whole : kernels::Phase::measure};
  table->cross_entropy(args);
  combine_rows(results, group);
  args.phase = kernels::Phase::apply;
  if (!group.alone()) table->cross_entropy(args);
  return gradient;
}

/// Rows that are aligned, and an odd count of cache lines apart.
Tensor room_for_logits(const Tensor& x, int64_t tokens, int64_t classes) {
  return pooled_empty({tokens, round_up(classes, 32) + 16}, x.options().dtype(sum_type(x)))
      .narrow(1, 0, classes);
}

/// The same on all members of the group.
int64_t chunk_tokens(at::Device device, int64_t all_classes, const Group& group) {
  if (!is_card(device)) return kHeadChunkTokens;
  const int64_t fitting = (int64_t{1} << 27) * group.size() / std::max<int64_t>(all_classes, 1);
  return std::max<int64_t>(fitting / kHeadChunkTokens, 1) * kHeadChunkTokens;
}

}  // namespace

TokenLosses head_losses(const Tensor& x, const Tensor& weight, const Tensor& labels,
                        const HeadGradients& gradients, const ClassSplit& split,
                        const Tensor& bias) {
  require_one_device({x, weight, labels});
  const at::NoGradGuard no_grad;
  const int64_t tokens = x.size(0);
  const int64_t classes = weight.size(0);
  const auto wide = x.options().dtype(sum_type(x));
  const Tensor results = pooled_empty({tokens, 4}, wide.dtype(at::kDouble));
  const bool differentiate =
      gradients.x.defined() || gradients.weight.defined() || gradients.logits;
  if (tokens == 0 && gradients.weight.defined() && !gradients.accumulate) gradients.weight.zero_();

  const int64_t most = chunk_tokens(x.device(), split.all_classes.value_or(classes), split.group);
  const Tensor targets = dense(split.first == 0 ? labels : labels - split.first);
  const Tensor buffer = room_for_logits(x, std::min(tokens, most), classes);
  Tensor slopes;
  for (int64_t first = 0; first < tokens; first += most) {
    const int64_t count = std::min(most, tokens - first);
    const auto chunk = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const Tensor logits = buffer.narrow(0, 0, count);
    matmul_into(logits, chunk(x), weight.t(), /*accumulate=*/false, bias);
    slopes = softmax_rows(logits, chunk(targets), chunk(results),
                          differentiate ? std::optional(gradients.scale) : std::nullopt,
                          x.scalar_type(), split.group);
    if (gradients.bias.defined() && classes > 0) gradients.bias.add_(sum_rows(slopes));
    if (gradients.x.defined()) matmul_into(chunk(gradients.x), slopes, weight);
    if (gradients.weight.defined()) {
      matmul_into(gradients.weight, slopes.t(), chunk(x), gradients.accumulate || first > 0);
    }
  }
  return {results.select(1, kLogSum) - results.select(1, kTarget), results.select(1, kHit),
          gradients.logits ? slopes : Tensor()};
}

}  // namespace lambent::ops
