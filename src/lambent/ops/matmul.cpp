#include "lambent/ops/matmul.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "lambent/base/error.h"
#include "lambent/tensor/device.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

Tensor with_dense_lines(const Tensor& x) { return x.stride(0) == 1 ? x : with_dense_rows(x); }

kernels::Matrix matrix(const Tensor& x) {
  const bool transposed = x.stride(1) != 1 && x.size(1) > 1;
  return {array(x), x.stride(transposed ? 1 : 0), transposed};
}

/// cuBLAS writes to `out` itself, adds to it, and takes 16-bit operands into fp32.
void product_on_a_card(Tensor out, const Tensor& a, const Tensor& b, bool accumulate,
                       const Tensor& bias) {
  const at::ScalarType dtype = out.scalar_type();
  const bool widens = a.scalar_type() != dtype;
  if (bias.defined() && !accumulate && !widens) {
    at::addmm_out(out, bias.to(dtype), a, b);
    return;
  }
  if (bias.defined()) accumulate ? out.add_(bias) : out.copy_(bias);
  if (accumulate || bias.defined()) {
    widens ? at::addmm_out(out, out, a, b, dtype) : out.addmm_(a, b);
  } else {
    widens ? at::mm_out(out, a, b, dtype) : at::mm_out(out, a, b);
  }
}

void plain_product(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate,
                   const Tensor& bias) {
  const at::ScalarType dtype = out.scalar_type();
  const bool vendor_type = a.scalar_type() == dtype || has_bf16_arithmetic(out.device());
  if (is_card(out.device()) && a.size(1) > 0 && vendor_type)
    return product_on_a_card(out, a, b, accumulate, bias);
  const Tensor product = at::mm(a.to(dtype), b.to(dtype));
  if (bias.defined()) product.add_(bias);
  accumulate ? out.add_(product) : out.copy_(product);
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
  const c10::impl::ExcludeDispatchKeyGuard as_typed(c10::autocast_dispatch_keyset);
  const kernels::Table* table = kernels_for({out, a, b, bias});
  if (table == nullptr || table->matmul == nullptr || a.size(1) == 0 ||
      (accumulate && out.scalar_type() != at::kFloat))
    return plain_product(out, a, b, accumulate, bias);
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
  table->sum_rows({x.size(0), x.size(1), {array(rows), rows.stride(0)}, array(out)});
  return out;
}

}  // namespace lambent::ops
