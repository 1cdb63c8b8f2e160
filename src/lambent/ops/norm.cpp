#include "lambent/ops/norm.h"

#include <ATen/TensorOperators.h>

#include "lambent/base/error.h"
#include "lambent/mesh/collectives.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

using kernels::Phase;

bool is_split(const NormOptions& options) {
  return options.group != nullptr && !options.group->alone();
}

/// From means over the `features` here to means over all.
Tensor whole_mean(const Tensor& means, int64_t features, const NormOptions& options) {
  if (!is_split(options)) return means;
  return all_reduce(means * (static_cast<double>(features) / static_cast<double>(options.width)),
                    *options.group);
}

/// From each rank's [rows, 2] of means and variances to those of whole rows, in one collective.
/// Each variance is about its own mean, so nothing cancels.
void combine_moments(const Tensor& moments, const NormOptions& options) {
  const int64_t ranks = options.group->size();
  const int64_t size = moments.numel();
  const Tensor all = all_gather(moments, *options.group);
  std::vector<float> shares;
  for (int64_t r = 0; r < ranks; ++r)
    shares.push_back(static_cast<float>(even_part(options.width, ranks, r).size()) /
                     static_cast<float>(options.width));
  const float* parts = floats(all);
  float* whole = floats(moments);
  for (int64_t i = 0; i < size; i += 2) {
    whole[i] = whole[i + 1] = 0;
    for (int64_t r = 0; r < ranks; ++r) whole[i] += shares[r] * parts[r * size + i];
    for (int64_t r = 0; r < ranks; ++r) {
      const float offset = parts[r * size + i] - whole[i];
      whole[i + 1] += shares[r] * (parts[r * size + i + 1] + offset * offset);
    }
  }
}

/// Calls kernel(args), in two phases around combine() if the rows are split.
void run_phases(kernels::Norm args, const NormOptions& options, const auto& kernel,
                const auto& combine) {
  if (is_split(options)) {
    args.phase = Phase::measure;
    kernel(args);
    combine();
    args.phase = Phase::apply;
  }
  kernel(args);
}

NormResult plain_norm(const Tensor& x, const Tensor& residual, const Tensor& weight,
                      const Tensor& bias, const NormOptions& options) {
  const Tensor sum = add_residual(x, residual, options.dropout);
  Tensor y = sum.to(sum_type(sum));
  const auto mean = [&](const Tensor& z) {
    return whole_mean(z.mean(-1, /*keepdim=*/true), z.size(-1), options);
  };
  if (options.centred) y = y - mean(y);
  y = y * (mean(y.square()) + options.eps).rsqrt();
  if (weight.defined()) y = y * weight;
  if (bias.defined()) y = y + bias;
  return {y.to(options.dtype.value_or(x.scalar_type())), sum};
}

kernels::Norm kernel_arguments(const Tensor& x, const Tensor& weight, const Tensor& statistics,
                               const NormOptions& options) {
  return {.rows = statistics.size(0),
          .width = x.size(-1),
          .centred = options.centred,
          .eps = static_cast<float>(options.eps),
          .dropout = options.dropout.for_kernel(),
          .x = array(x),
          .weight = floats(weight),
          .statistics = floats(statistics),
          .first_column = options.dropout.first_column};
}

}  // namespace

Tensor add_residual(const Tensor& x, const Tensor& residual, const Dropout& dropout) {
  if (!residual.defined()) return dropout(x);
  return (residual + dropout(x.to(sum_type(x)))).to(residual.scalar_type());
}

NormResult norm(const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
                const NormOptions& options) {
  require(x.dim() > 0 && x.size(-1) > 0 && x.is_floating_point(),
          "norm: x must be floating-point and have features; got ", x.dtype(), x.sizes(), ".");
  const int64_t width = x.size(-1);
  const int64_t rows = x.numel() / width;
  require(!residual.defined() || residual.sizes() == x.sizes(),
          "norm: the residual must have the shape of x, ", x.sizes(), ".");
  for (const Tensor& vector : {weight, bias}) {
    require(!vector.defined() || vector.sizes().equals({width}),
            "norm: the weight and the bias must have the shape [", width, "].");
  }
  options.dropout.check(rows);
  const at::ScalarType dtype = options.dtype.value_or(x.scalar_type());
  const kernels::Table* table = kernels_for({x, residual, weight, bias});
  if (table == nullptr || (dtype != at::kFloat && dtype != at::kBFloat16)) {
    return plain_norm(x, residual, weight, bias, options);
  }

  const bool sums = residual.defined() || options.dropout.on();
  const Tensor input = dense(x);
  const Tensor addend = dense(residual);
  const Tensor gains = dense(weight, at::kFloat);
  const Tensor offsets = dense(bias, at::kFloat);
  const Tensor statistics = pooled_empty({rows, 2}, at::kFloat);
  Tensors outputs{pooled_empty(x.sizes(), dtype)};
  if (sums) outputs.push_back(pooled_empty(x.sizes(), (addend.defined() ? addend : x).options()));
  kernels::Norm args = kernel_arguments(input, gains, statistics, options);
  args.residual = array(addend);
  args.bias = floats(offsets);
  args.out = array(outputs[0]);
  if (sums) args.sum = array(outputs[1]);
  run_phases(args, options, table->norm, [&] { combine_moments(statistics, options); });

  const auto backward = [=, x_type = x.scalar_type(), has_residual = residual.defined(),
                         has_bias = bias.defined()](const Tensors& saved, const Tensors& given) {
    const Tensor& sum = saved[0];
    const auto optional = [](bool wanted, at::IntArrayRef sizes, at::ScalarType type) {
      return wanted ? pooled_empty(sizes, type) : Tensor();
    };
    const Tensor of_out = given[0].defined() ? dense(given[0]) : sum.new_zeros(sum.sizes());
    const Tensor of_sum = sums ? dense(given[1]) : Tensor();
    Tensors result{
        pooled_empty(sum.sizes(), x_type), optional(has_residual, sum.sizes(), sum.scalar_type()),
        optional(saved[1].defined(), {width}, at::kFloat), optional(has_bias, {width}, at::kFloat)};
    const Tensor means = optional(is_split(options), {rows, 2}, at::kFloat);
    const kernels::NormGradients gradients{array(of_out),    array(of_sum),     array(result[0]),
                                           array(result[1]), floats(result[2]), floats(result[3]),
                                           floats(means)};
    run_phases(
        kernel_arguments(sum, saved[1], saved[2], options), options,
        [&](const kernels::Norm& phase) { table->norm_backward(phase, gradients); },
        [&] { means.copy_(whole_mean(means, width, options)); });
    return result;
  };
  const Tensors saved{sums ? outputs[1] : input, gains, statistics};
  const Tensors results = attach_backward({x, residual, weight, bias}, outputs, saved, backward);
  return {results[0], sums ? results[1] : x};
}

}  // namespace lambent::ops
