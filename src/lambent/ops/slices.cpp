#include "lambent/ops/slices.h"

#include <ATen/ops/index_select.h>

#include "lambent/tensor/autograd.h"

namespace lambent::ops {

Tensors split_columns(const Tensor& x, const std::vector<int64_t>& widths, bool copy_last) {
  Tensors parts = x.detach().split_with_sizes(widths, 1);
  for (Tensor& part : parts) part = part.detach();
  if (copy_last) parts.back() = dense(parts.back());
  const auto backward = [widths, sizes = x.sizes().vec(), options = x.options()](
                            const Tensors& /*saved*/, const Tensors& given) {
    const Tensor whole = pooled_empty(sizes, options);
    const Tensors targets = whole.split_with_sizes(widths, 1);
    for (size_t i = 0; i < targets.size(); ++i) {
      given[i].defined() ? targets[i].copy_(given[i]) : targets[i].zero_();
    }
    return Tensors{whole};
  };
  return attach_backward({x}, std::move(parts), {}, backward);
}

Tensor select_rows(const Tensor& x, const Tensor& rows) {
  if (!x.defined()) return x;
  Tensor out = pooled_empty({rows.size(0), x.size(1)}, x.options());
  at::index_select_out(out, x.detach(), 0, rows);
  const auto backward = [rows, sizes = x.sizes().vec()](const Tensors& /*saved*/,
                                                        const Tensors& given) {
    return Tensors{pooled_empty(sizes, given[0].options()).zero_().index_add_(0, rows, given[0])};
  };
  return attach_backward({x}, {out}, {}, backward)[0];
}

}  // namespace lambent::ops
