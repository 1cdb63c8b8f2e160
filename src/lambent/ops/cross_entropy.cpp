#include "lambent/ops/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include "lambent/base/arithmetic.h"
#include "lambent/base/error.h"
#include "lambent/ops/autograd.h"
#include "lambent/ops/kernel_arguments.h"
#include "lambent/ops/matmul.h"

namespace lambent::ops {
namespace {

/// Each chunk reads the weight twice and rewrites its gradient; this many tokens pay for that.
constexpr int64_t kChunkTokens = 512;

/// Fills `results` from the logits, which it uses up. Returns their gradient in `dtype`, if a
/// scale is given.
Tensor softmax_losses(const Tensor& logits, const Tensor& labels, const TokenLosses& results,
                      std::optional<double> scale, at::ScalarType dtype) {
  const kernels::Table* table = kernels_for({logits});
  if (table == nullptr || (dtype != at::kFloat && dtype != at::kBFloat16)) {
    const Tensor column = labels.unsqueeze(1);
    const Tensor log_weights = logits.log_softmax(1);
    results.losses.copy_(-log_weights.gather(1, column).squeeze(1));
    results.hits.copy_(logits.argmax(1) == labels);
    if (!scale) return {};
    const Tensor minus_one = logits.new_full({labels.size(0), 1}, -1);
    return log_weights.exp_().scatter_add_(1, column, minus_one).mul_(*scale).to(dtype);
  }
  Tensor gradient = scale ? logits.view(dtype).narrow(1, 0, logits.size(1)) : Tensor();
  table->cross_entropy({.rows = logits.size(0),
                        .classes = logits.size(1),
                        .logits = floats(logits),
                        .stride = logits.stride(0),
                        .labels = labels.const_data_ptr<int64_t>(),
                        .losses = floats(results.losses),
                        .hits = results.hits.data_ptr<bool>(),
                        .gradient = {array(gradient), scale ? gradient.stride(0) : 0},
                        .scale = static_cast<float>(scale.value_or(1))});
  return gradient;
}

}  // namespace

TokenLosses head_losses(const Tensor& x, const Tensor& weight, const Tensor& labels,
                        const HeadGradients& gradients) {
  const at::NoGradGuard no_grad;
  const int64_t tokens = x.size(0);
  const int64_t classes = weight.size(0);
  const auto wide = x.options().dtype(sum_type(x));
  TokenLosses results{pooled_empty({tokens}, wide), pooled_empty({tokens}, wide.dtype(at::kBool))};
  const bool differentiate = gradients.x.defined() || gradients.weight.defined();
  if (tokens == 0 && gradients.weight.defined() && !gradients.accumulate) gradients.weight.zero_();

  const Tensor targets = dense(labels);
  const Tensor buffer =
      pooled_empty({std::min(tokens, kChunkTokens), round_up(classes, 32) + 16}, wide);
  for (int64_t first = 0; first < tokens; first += kChunkTokens) {
    const int64_t count = std::min(kChunkTokens, tokens - first);
    const auto chunk = [&](const Tensor& all) { return all.narrow(0, first, count); };
    const Tensor logits = buffer.narrow(0, 0, count).narrow(1, 0, classes);
    matmul_into(logits, chunk(x), weight.t());
    const Tensor slopes = softmax_losses(
        logits, chunk(targets), {chunk(results.losses), chunk(results.hits)},
        differentiate ? std::optional(gradients.scale) : std::nullopt, x.scalar_type());
    if (gradients.x.defined()) matmul_into(chunk(gradients.x), slopes, weight);
    if (gradients.weight.defined()) {
      matmul_into(gradients.weight, slopes.t(), chunk(x), gradients.accumulate || first > 0);
    }
  }
  return results;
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
  const Tensor rows = (labels.flatten() != ignore_index).nonzero().squeeze(1);
  const Tensor targets = labels.flatten().index_select(0, rows);
  const Tensor invalid = targets.masked_select((targets < 0) | (targets >= weight.size(0)));
  if (invalid.numel() > 0) {
    fail("linear_cross_entropy: the label ", invalid[0].item<int64_t>(), " is outside the ",
         weight.size(0), " classes.");
  }
  const Tensor labelled = x.reshape({-1, x.size(-1)}).index_select(0, rows);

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
  return attach_backward({labelled, weight}, {losses.sum() / count},
                         {gradients.x, gradients.weight}, backward)[0];
}

}  // namespace lambent::ops
