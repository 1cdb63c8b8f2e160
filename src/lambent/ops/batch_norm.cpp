#include "lambent/ops/batch_norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/batch_norm_update_stats.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/stack.h>

#include "lambent/base/error.h"
#include "lambent/mesh/collectives.h"
#include "lambent/tensor/autograd.h"

namespace lambent::ops {
namespace {

struct Moments {
  Tensor mean, variance, count;
};

/// Each member's variance is about its own mean, so nothing cancels.
Moments moments_of_all(const Tensor& x, const Group& group) {
  const Tensor zeros = x.new_zeros({x.size(1)}, sum_type(x));
  // The running statistics are there to choose the type of the result.
  const auto [mean, variance] = x.numel() == 0
                                    ? std::tuple(zeros, zeros)
                                    : at::batch_norm_update_stats(x, zeros, zeros.clone(), 0);
  const Tensor mine =
      at::stack({mean, variance, zeros.new_full(zeros.sizes(), x.numel() / x.size(1))});
  const Tensors all = all_gather(mine.unsqueeze(0), group).unbind(1);
  const Tensor count = all[2].sum(0);
  const Tensor whole_mean = (all[0] * all[2]).sum(0) / count;
  return {whole_mean, ((all[1] + (all[0] - whole_mean).square()) * all[2]).sum(0) / count, count};
}

}  // namespace

BatchNormResult batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps,
                           const Group& group) {
  require(x.dim() >= 2 && x.is_floating_point(),
          "batch_norm: x must be floating-point [batch, channels, ...]; got ", x.sizes(), ".");
  const Moments m = moments_of_all(x.detach(), group);
  const auto normalised = [=](const Tensor& input, const Tensor& gain, const Tensor& offset) {
    if (input.numel() == 0) return input.clone();
    return std::get<0>(
        at::native_batch_norm(input, gain, offset, m.mean, m.variance, /*training=*/false, 0, eps));
  };
  const auto wide = [&](const Tensor& given, double neutral) {
    return given.defined() ? given.detach().to(m.mean.dtype())
                           : m.mean.new_full(m.mean.sizes(), neutral);
  };
  const Tensor gain = wide(weight, 1);

  const auto backward = [=](const Tensors& saved, const Tensors& given) {
    const Tensor inverse = (m.variance + eps).rsqrt();
    // First as if the moments were constants; then less what flows through them.
    const auto [of_x, of_weight, of_bias] =
        saved[0].numel() == 0
            ? std::tuple(given[0].clone(), gain * 0, gain * 0)
            : at::native_batch_norm_backward(given[0], saved[0], gain, m.mean, m.variance, m.mean,
                                             inverse, /*train=*/false, eps, {true, true, true});
    const Tensor through =
        all_reduce(at::stack({of_weight, of_bias}), group) * (gain * inverse / m.count);
    return Tensors{of_x.sub_(normalised(saved[0], through[0], through[1])), of_weight, of_bias};
  };
  const Tensor out = attach_backward(
      {x, weight, bias}, {normalised(x.detach(), gain, wide(bias, 0))}, {x}, backward)[0];
  return {out, m.mean, m.variance * m.count / (m.count - 1)};
}

}  // namespace lambent::ops
