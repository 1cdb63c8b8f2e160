#include "lambent/ops/plain_norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include "lambent/mesh/collectives.h"

namespace lambent::ops {
namespace {

Tensor add_residual(const Tensor& x, const Tensor& residual, const Dropout& dropout) {
  if (!residual.defined()) return dropout(x);
  return (residual + (dropout.on() ? dropout(x.to(sum_type(x))) : x)).to(residual.scalar_type());
}

/// normalised(x) * weight + bias, in the type of x, for vectors that all rows share.
Tensor normalise(Tensor x, const Tensor& weight, const Tensor& bias, const NormOptions& options) {
  const auto typed = [&](const Tensor& vector) {
    return vector.defined() ? std::optional(vector.to(x.scalar_type())) : std::nullopt;
  };
  if (options.normalises && !is_split(options)) {  // a card has these as one kernel each
    if (options.centred)
      return at::layer_norm(x, {x.size(-1)}, typed(weight), typed(bias), options.eps);
    x = at::rms_norm(x, {x.size(-1)}, typed(weight), options.eps);
    return bias.defined() ? x + bias : x;
  }
  const auto mean = [&](const Tensor& z) {
    return whole_mean(z.mean(-1, /*keepdim=*/true), z.size(-1), options);
  };
  if (options.normalises && options.centred) x = x - mean(x);
  if (options.normalises) x = x * (mean(x.square()) + options.eps).rsqrt();
  if (weight.defined()) x = x * weight;
  return bias.defined() ? x + bias : x;
}

NormResult with_common_vectors(const Tensor& x, const Tensor& residual, const NormVectors& v,
                               const NormOptions& options) {
  const Tensor sum = add_residual(v.gate.defined() ? x * v.gate : x, residual, options.dropout);
  const Tensor y = normalise(sum.to(sum_type(sum)), v.weight, v.bias, options);
  return {y.to(options.dtype.value_or(x.scalar_type())), sum};
}

NormResult by_segment(const Tensor& x, const Tensor& residual, const NormVectors& v,
                      const NormOptions& options) {
  const auto cut = [&](const Tensor& all) {
    return all.defined() ? all.flatten(0, -2).split_with_sizes(options.segments)
                         : Tensors(options.segments.size());
  };
  const Tensors xs = cut(x);
  const Tensors residuals = cut(residual);
  Tensors outs, sums;
  for (int64_t i = 0; i < std::ssize(xs); ++i) {
    const auto own = [i](const Tensor& all) { return all.defined() ? all[i] : all; };
    const auto [out, sum] = with_common_vectors(xs[i], residuals[i],
                                                {own(v.weight), own(v.bias), own(v.gate)}, options);
    outs.push_back(out);
    sums.push_back(sum);
  }
  return {at::cat(outs).view(x.sizes()), residual.defined() ? at::cat(sums).view(x.sizes()) : x};
}

}  // namespace

Tensor whole_mean(const Tensor& means, int64_t features, const NormOptions& options) {
  if (!is_split(options)) return means;
  return all_reduce(means * (static_cast<double>(features) / static_cast<double>(options.width)),
                    *options.group);
}

NormResult plain_norm(const Tensor& x, const Tensor& residual, const NormVectors& vectors,
                      const NormOptions& options) {
  return (vectors.by_segment() ? by_segment : with_common_vectors)(x, residual, vectors, options);
}

}  // namespace lambent::ops
