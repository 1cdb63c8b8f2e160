#include "lambent/ops/rotary.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include "lambent/base/error.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

Tensor plain_rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, bool neighbours) {
  const int64_t half = x.size(3) / 2;
  const int64_t dim = neighbours ? 4 : 3;
  const Tensors pair = (neighbours ? x.unflatten(3, {half, 2}) : x.unflatten(3, {2, half}))
                           .to(sum_type(x))
                           .unbind(dim);
  const Tensor c = cos.unsqueeze(-3);
  const Tensor s = sin.unsqueeze(-3);
  return at::stack({pair[0] * c - pair[1] * s, pair[1] * c + pair[0] * s}, dim)
      .flatten(3)
      .to(x.scalar_type());
}

Tensor rotate(const kernels::Table& table, const Tensor& x, const Tensors& angles, bool neighbours,
              bool inverse) {
  const Tensor input = with_dense_rows(x);
  Tensor out = empty_heads(x.sizes(), x.options());
  const bool shared = angles[0].dim() == 2 || angles[0].size(0) == 1;
  table.rotate({.batch = x.size(0),
                .heads = x.size(1),
                .length = x.size(2),
                .width = x.size(3),
                .x = heads(input),
                .out = heads(out),
                .cos = floats(angles[0]),
                .sin = floats(angles[1]),
                .angle_batch_stride = shared ? 0 : x.size(2) * x.size(3) / 2,
                .inverse = inverse,
                .neighbours = neighbours});
  return out;
}

}  // namespace

Tensor rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, bool neighbours) {
  require(x.dim() == 4 && x.size(3) % 2 == 0 && x.is_floating_point(),
          "rotary: x must be floating-point [batch, heads, length, even width]; got ", x.dtype(),
          x.sizes(), ".");
  const int64_t length = x.size(2);
  const int64_t half = x.size(3) / 2;
  const at::IntArrayRef sizes = cos.sizes();
  require(
      sizes == sin.sizes() && (sizes.equals({length, half}) || sizes.equals({1, length, half}) ||
                               sizes.equals({x.size(0), length, half})),
      "rotary: cos and sin must be [", length, ", ", half, "], or that for each sequence; got ",
      sizes, " and ", sin.sizes(), ".");
  require(!wants_gradient(cos) && !wants_gradient(sin),
          "rotary: cos and sin take no gradient; detach them.");
  const kernels::Table* table = kernels_for({x, cos, sin});
  if (table == nullptr) return plain_rotary(x, cos, sin, neighbours);

  const Tensors angles{dense(cos, at::kFloat), dense(sin, at::kFloat)};
  const auto backward = [table, neighbours](const Tensors& saved, const Tensors& given) {
    return Tensors{rotate(*table, given[0], saved, neighbours, /*inverse=*/true)};
  };
  return attach_backward({x}, {rotate(*table, x, angles, neighbours, /*inverse=*/false)}, angles,
                         backward)[0];
}

}  // namespace lambent::ops
