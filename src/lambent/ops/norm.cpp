#include "lambent/ops/norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/mesh/collectives.h"
#include "lambent/ops/plain_norm.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

using kernels::Phase;

/// From each rank's [rows, 2] of means and variances to those of whole rows, in one collective.
/// Each variance is about its own mean, so nothing cancels.
void combine_moments(const Tensor& moments, const NormOptions& options) {
  const int64_t ranks = options.group->size();
  const Tensors parts = all_gather(moments.unsqueeze(0), *options.group).unbind(2);
  const Tensor borders =
      at::arange(ranks + 1, moments.options().dtype(at::kLong)) * options.width;  // as even_part
  const Tensor shares = borders.floor_divide(ranks).diff().unsqueeze(1) / options.width;
  const Tensor mean = (parts[0] * shares).sum(0);
  moments.select(1, 1).copy_((parts[0] - mean).square_().add_(parts[1]).mul_(shares).sum(0));
  moments.select(1, 0).copy_(mean);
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

/// Rows that share their vectors.
struct Segment {
  int64_t index, first, rows, width;

  kernels::Array of(const Tensor& x) const { return array(x) + first * width; }
  kernels::Array vector(const Tensor& x) const {
    return array(x) + (x.defined() && x.dim() == 2 ? index * width : 0);
  }

  kernels::Norm arguments(const Tensor& x, const Tensor& sum, const NormVectors& v,
                          const Tensor& statistics, const NormOptions& options) const {
    return {.rows = rows,
            .width = width,
            .centred = options.centred,
            .eps = static_cast<float>(options.eps),
            .dropout = options.dropout.for_kernel(),
            .x = of(x),
            .weight = vector(v.weight),
            .bias = vector(v.bias),
            .sum = of(sum),
            .statistics = floats(statistics) + 2 * first,
            .first_column = options.dropout.first_column,
            .gate = vector(v.gate),
            .normalises = options.normalises};
  }
};

/// Beside a gate for each segment, a common vector is repeated; autograd sums its gradient.
Tensor widened(const Tensor& vector, const Tensor& gate) {
  const bool common = vector.defined() && vector.dim() == 1 && gate.defined() && gate.dim() == 2;
  return common ? vector.expand({gate.size(0), -1}) : vector;
}

Tensor like(const Tensor& x) { return x.defined() ? pooled_empty(x.sizes(), x.options()) : x; }

/// Checks the vectors too.
std::vector<Segment> segments_of(int64_t rows, int64_t width, const NormVectors& v,
                                 const NormOptions& options) {
  std::vector<Segment> segments;
  int64_t first = 0;
  for (const int64_t count : options.segments)
    segments.push_back({std::ssize(segments), std::exchange(first, first + count), count, width});
  const bool apart = v.by_segment();
  const std::vector<int64_t> shape =
      apart ? std::vector{std::ssize(segments), width} : std::vector{width};
  for (const Tensor& vector : {v.weight, v.bias, v.gate}) {
    require(!vector.defined() || vector.sizes() == shape,
            "norm: the weight and the bias must have the shape [", width,
            "], or that for each segment.");
  }
  require(!(apart || v.gate.defined()) ||
              (first == rows && !options.dropout.on() && !is_split(options)),
          "norm: segments must cover the rows, with no dropout and no group.");
  return apart ? segments : std::vector{Segment{0, 0, rows, width}};
}

}  // namespace

NormResult norm(const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
                const NormOptions& options, const Tensor& gate) {
  require(x.dim() > 0 && x.size(-1) > 0 && x.is_floating_point(),
          "norm: x must be floating-point and have features; got ", x.dtype(), x.sizes(), ".");
  const int64_t width = x.size(-1);
  const int64_t rows = x.numel() / width;
  require(residual.defined() ? residual.sizes() == x.sizes() : !gate.defined(),
          "norm: the residual must have the shape of x, ", x.sizes(), ".");
  const NormVectors given_vectors{widened(weight, gate), widened(bias, gate), gate};
  const std::vector<Segment> segments = segments_of(rows, width, given_vectors, options);
  options.dropout.check(x, rows);
  const at::ScalarType dtype = options.dtype.value_or(x.scalar_type());
  const kernels::Table* table = kernels_for({x, residual, weight, bias, gate});
  if (table == nullptr || (dtype != at::kFloat && dtype != at::kBFloat16))
    return plain_norm(x, residual, given_vectors, options);

  const auto wide = x.options().dtype(at::kFloat);
  const bool sums = residual.defined() || options.dropout.on();
  const Tensor input = dense(x);
  const Tensor addend = dense(residual);
  const NormVectors v{dense(given_vectors.weight), dense(given_vectors.bias), dense(gate)};
  const Tensor statistics = pooled_empty({rows, 2}, wide);
  Tensors outputs{pooled_empty(x.sizes(), wide.dtype(dtype))};
  const Tensor sum =
      sums
          ? outputs.emplace_back(pooled_empty(x.sizes(), (addend.defined() ? addend : x).options()))
          : Tensor();
  for (const Segment& segment : segments) {
    kernels::Norm args = segment.arguments(input, sum, v, statistics, options);
    args.residual = segment.of(addend);
    args.out = segment.of(outputs[0]);
    run_phases(args, options, table->norm, [&] { combine_moments(statistics, options); });
  }

  const auto backward = [=, x_type = x.scalar_type(), has_residual = residual.defined()](
                            const Tensors& saved, const Tensors& given) {
    const Tensor& total = saved[1];
    const Tensor of_out = given[0].defined()
                              ? dense(given[0])
                              : pooled_empty(total.sizes(), wide.dtype(dtype)).zero_();
    const Tensor of_sum = sums ? dense(given[1]) : Tensor();
    Tensors result{pooled_empty(total.sizes(), wide.dtype(x_type)),
                   has_residual ? like(total) : Tensor(), like(saved[2]), like(saved[3]),
                   like(saved[4])};
    const Tensor means = is_split(options) ? pooled_empty({rows, 2}, wide) : Tensor();
    for (const Segment& s : segments) {
      const kernels::NormGradients gradients{
          s.of(of_out),        s.of(of_sum),        s.of(result[0]),     s.of(result[1]),
          s.vector(result[2]), s.vector(result[3]), s.vector(result[4]), floats(means)};
      run_phases(
          s.arguments(saved[0], total, {saved[2], saved[3], saved[4]}, saved[5], options), options,
          [&](const kernels::Norm& phase) { table->norm_backward(phase, gradients); },
          [&] { means.copy_(whole_mean(means, width, options)); });
    }
    return result;
  };
  const Tensors saved{
      gate.defined() ? input : Tensor(), sums ? sum : input, v.weight, v.bias, v.gate, statistics};
  const Tensors results = attach_backward(
      {x, residual, given_vectors.weight, given_vectors.bias, gate}, outputs, saved, backward);
  return {results[0], sums ? results[1] : x};
}

}  // namespace lambent::ops
