#include "lambent/ops/split.h"

#include "lambent/tensor/autograd.h"

namespace lambent::ops {

Tensors split_columns(const Tensor& x, const std::vector<int64_t>& widths, bool copy) {
  Tensors parts = x.detach().split_with_sizes(widths, 1);
  for (Tensor& part : parts) part = copy ? dense(part) : part.detach();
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

}  // namespace lambent::ops
