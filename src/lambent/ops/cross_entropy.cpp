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

/// The mean loss. With so few tokens that the logits are smaller than the weight's gradient, their
/// gradient is what is kept for the backward pass.
Tensor loss_of_few_tokens(const Tensor& x, const Tensor& weight, const Tensor& labels) {
  const int64_t tokens = x.size(0);
  const Tensor typed = dense(weight, x.scalar_type());
  const Tensor logits = room_for_logits(x, tokens, weight.size(0));
  const Tensor results = pooled_empty({tokens, 4}, x.options().dtype(at::kDouble));
  matmul_into(logits, x, typed.t());
  const Tensor slopes = softmax_rows(logits, labels, results, 1, x.scalar_type(), {});
  const auto backward = [tokens, wanted = std::array{wants_gradient(x), wants_gradient(weight)},
                         dtype = c10::promoteTypes(x.scalar_type(), weight.scalar_type())](
                            const Tensors& saved, const Tensors& given) {
    const Tensor scaled = saved[2] * (given[0] / tokens);
    Tensors of(2);
    if (wanted[0])
      matmul_into(of[0] = pooled_empty(saved[0].sizes(), scaled.options()), scaled, saved[1]);
    if (wanted[1]) {
      of[1] = pooled_empty(saved[1].sizes(), scaled.options().dtype(dtype));
      matmul_into(of[1], scaled.t(), saved[0]);
    }
    return of;
  };
  const Tensor loss = (results.select(1, kLogSum) - results.select(1, kTarget)).mean();
  return attach_backward({x, weight}, {loss.to(logits.dtype())}, {x, typed, slopes}, backward)[0];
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
  const bool differentiate = gradients.x.defined() || gradients.weight.defined();
  if (tokens == 0 && gradients.weight.defined() && !gradients.accumulate) gradients.weight.zero_();

  const int64_t most = chunk_tokens(x.device(), split.all_classes.value_or(classes), split.group);
  const Tensor targets = dense(labels - split.first);
  const Tensor buffer = room_for_logits(x, std::min(tokens, most), classes);
  for (int64_t first = 0; first < tokens; first += most) {
    const int64_t count = std::min(most, tokens - first);
    const auto chunk = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const Tensor logits = buffer.narrow(0, 0, count);
    matmul_into(logits, chunk(x), weight.t(), /*accumulate=*/false, bias);
    const Tensor slopes =
        softmax_rows(logits, chunk(targets), chunk(results),
                     differentiate ? std::optional(gradients.scale) : std::nullopt, x.scalar_type(),
                     split.group);
    if (gradients.bias.defined() && classes > 0) gradients.bias.add_(sum_rows(slopes));
    if (gradients.x.defined()) matmul_into(chunk(gradients.x), slopes, weight);
    if (gradients.weight.defined()) {
      matmul_into(gradients.weight, slopes.t(), chunk(x), gradients.accumulate || first > 0);
    }
  }
  return {results.select(1, kLogSum) - results.select(1, kTarget), results.select(1, kHit)};
}

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& labels,
                            int64_t ignore_index) {
  require(
      x.dim() > 0 && weight.dim() == 2 && x.size(-1) == weight.size(1) &&
          labels.sizes() == x.sizes().slice(0, x.dim() - 1),
      "linear_cross_entropy: expected x [..., width], weight [classes, width] and labels [...]; "
      "got ",
      x.sizes(), ", ", weight.sizes(), " and ", labels.sizes(), ".");
  require(x.is_floating_point() && labels.scalar_type() == at::kLong,
          "linear_cross_entropy: x must be floating-point and labels int64; got ", x.dtype(),
          " and ", labels.dtype(), ".");
  require_one_device({x, weight, labels});
  const Tensor rows = (labels.flatten() != ignore_index).nonzero().squeeze(1);
  const Tensor targets = labels.flatten().index_select(0, rows);
  const Tensor invalid = targets.masked_select((targets < 0) | (targets >= weight.size(0)));
  if (invalid.numel() > 0) {
    fail("linear_cross_entropy: the label ", invalid[0].item<int64_t>(), " is outside the ",
         weight.size(0), " classes.");
  }
  const Tensor labelled = x.reshape({-1, x.size(-1)}).index_select(0, rows);

  const bool few = rows.numel() > 0 && rows.numel() <= std::min(kHeadChunkTokens, x.size(-1));
  if (few && x.scalar_type() != at::kHalf) return loss_of_few_tokens(labelled, weight, targets);
  // Gradients are kept in fp32 and unscaled: in fp16 they would underflow before a loss scale came.
  const auto wide = x.options().dtype(sum_type(x));
  const HeadGradients gradients{
      .x = wants_gradient(labelled) ? pooled_empty(labelled.sizes(), wide) : Tensor(),
      .weight = wants_gradient(weight) ? pooled_empty(weight.sizes(), wide) : Tensor()};
  const int64_t count = std::max<int64_t>(rows.numel(), 1);
  const Tensor losses =
      head_losses(labelled, dense(weight, x.scalar_type()), targets, gradients).losses;
  const auto backward = [count](const Tensors& saved, const Tensors& given) {
    Tensors result;
    for (const Tensor& part : saved) {
      result.push_back(part.defined() ? pooled_copy(part, part.scalar_type()).mul_(given[0] / count)
                                      : part);
    }
    return result;
  };
  return attach_backward({labelled, weight}, {(losses.sum() / count).to(wide)},
                         {gradients.x, gradients.weight}, backward)[0];
}

}  // namespace lambent::ops
