#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include <array>
#include <span>

#include "lambent/base/error.h"
#include "lambent/ops/cross_entropy.h"
#include "lambent/ops/matmul.h"
#include "lambent/ops/slices.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/device.h"

namespace lambent::ops {
namespace {

/// The rows of x[tokens, width] that have a label, and those labels.
std::pair<Tensor, Tensor> labelled_rows(const Tensor& x, const Tensor& labels, int64_t classes,
                                        int64_t ignore_index) {
  const Tensor host = dense(labels.cpu());
  std::vector<int64_t> rows, targets;
  for (int64_t row = 0;
       const int64_t label : std::span(host.const_data_ptr<int64_t>(), host.numel())) {
    ++row;
    if (label == ignore_index) continue;
    require(label >= 0 && label < classes, "linear_cross_entropy: the label ", label,
            " is outside the ", classes, " classes.");
    rows.push_back(row - 1);
    targets.push_back(label);
  }
  if (std::ssize(rows) == x.size(0)) return {x, labels};
  const auto send = [&](const auto& values) { return upload(at::tensor(values), x.device()); };
  return {select_rows(x, send(rows)), send(targets)};
}

Tensor mean_of(const Tensor& losses, const Tensor& x) {
  return (losses.sum() / std::max<int64_t>(x.size(0), 1)).to(sum_type(x));
}

/// Takes both gradients now, in fp32 and unscaled: fp16 would underflow before a loss scale came.
Tensor keeping_gradients(const Tensor& x, const Tensor& weight, const Tensor& labels) {
  const auto room = [wide = x.options().dtype(sum_type(x))](const Tensor& input) {
    return wants_gradient(input) ? pooled_empty(input.sizes(), wide) : Tensor();
  };
  const HeadGradients of{.x = room(x), .weight = room(weight)};
  const Tensor losses = head_losses(x, dense(weight, x.scalar_type()), labels, of).losses;
  const auto backward = [count = std::max<int64_t>(x.size(0), 1)](Tensors saved,
                                                                  const Tensors& given) {
    for (Tensor& part : saved) {
      if (part.defined()) part = pooled_copy(part, part.scalar_type()).mul_(given[0] / count);
    }
    return saved;
  };
  return attach_backward({x, weight}, {mean_of(losses, x)}, {of.x, of.weight}, backward)[0];
}

/// For so few tokens that the logits' gradient is smaller than the weight's.
Tensor keeping_logits(const Tensor& x, const Tensor& weight, const Tensor& labels) {
  const std::array wanted{wants_gradient(x), wants_gradient(weight)};
  const Tensor typed = dense(weight, x.scalar_type());
  const TokenLosses tokens = head_losses(x, typed, labels, {.logits = wanted[0] || wanted[1]});
  const auto backward = [wanted, dtype = c10::promoteTypes(x.scalar_type(), weight.scalar_type())](
                            const Tensors& saved, const Tensors& given) {
    const auto& [rows, classes, of_logits] = std::tie(saved[0], saved[1], saved[2]);
    const Tensor scale = given[0] / rows.size(0);
    Tensors of(2);
    if (wanted[0]) {
      matmul_into(of[0] = pooled_empty(rows.sizes(), rows.options()), of_logits, classes);
      of[0].mul_(scale);
    }
    if (wanted[1]) {
      of[1] = pooled_empty(classes.sizes(), rows.options().dtype(dtype));
      matmul_into(of[1], of_logits.t(), rows * scale);
    }
    return of;
  };
  return attach_backward({x, weight}, {mean_of(tokens.losses, x)}, {x, typed, tokens.of_logits},
                         backward)[0];
}

}  // namespace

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
  const auto [rows, targets] =
      labelled_rows(x.reshape({-1, x.size(-1)}), labels.flatten(), weight.size(0), ignore_index);
  const bool few = rows.size(0) > 0 && rows.size(0) <= std::min(kHeadChunkTokens, x.size(-1)) &&
                   x.scalar_type() != at::kHalf;
  return (few ? keeping_logits : keeping_gradients)(rows, weight, targets);
}

}  // namespace lambent::ops
