#include "lambent/ops/matmul.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/mm.h>

#include "lambent/base/error.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

Tensor with_dense_lines(const Tensor& x) { return x.stride(0) == 1 ? x : with_dense_rows(x); }

kernels::Matrix matrix(const Tensor& x) {
  const bool transposed = x.stride(1) != 1 && x.size(1) > 1;
  return {array(x), x.stride(transposed ? 1 : 0), transposed};
}

Tensor plain_product(const Tensor& a, const Tensor& b, at::ScalarType dtype) {
  if (a.scalar_type() == dtype) return at::mm(a, b);
  return a.is_cuda() ? at::mm(a, b, dtype) : at::mm(a.to(dtype), b.to(dtype));
}

}  // namespace

void matmul_into(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate,
                 const Tensor& bias) {
  require(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) && a.dtype() == b.dtype() &&
              out.sizes().equals({a.size(0), b.size(1)}) &&
              (!bias.defined() || bias.numel() == b.size(1)),
          "matmul: cannot multiply ", a.dtype(), a.sizes(), " by ", b.dtype(), b.sizes(), " into ",
          out.sizes(), ".");
  if (out.numel() == 0) return;
  const at::NoGradGuard no_grad;
  const kernels::Table* table = kernels_for({out, a, b, bias});
  if (table == nullptr || a.size(1) == 0 || (accumulate && out.scalar_type() != at::kFloat)) {
    const Tensor product = plain_product(a, b, out.scalar_type());
    if (bias.defined()) product.add_(bias);
    accumulate ? out.add_(product) : out.copy_(product);
    return;
  }
  const Tensor left = with_dense_lines(a);
  const Tensor right = with_dense_lines(b);
  const Tensor offsets = dense(bias, at::kFloat);
  table->matmul({.m = a.size(0),
                 .n = b.size(1),
                 .k = a.size(1),
                 .a = matrix(left),
                 .b = matrix(right),
                 .out = {array(out), out.stride(0)},
                 .bias = floats(offsets),
                 .accumulate = accumulate});
}

Tensor sum_rows(const Tensor& x) {
  const kernels::Table* table = kernels_for({x});
  if (table == nullptr) return x.sum(0, /*keepdim=*/false, sum_type(x));
  const Tensor rows = with_dense_rows(x);
  Tensor out = pooled_empty({x.size(1)}, x.options().dtype(at::kFloat));
  table->sum_rows({x.size(0), x.size(1), {array(rows), rows.stride(0)}, floats(out)});
  return out;
}

}  // namespace lambent::ops
