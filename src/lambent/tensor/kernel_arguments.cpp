#include "lambent/tensor/kernel_arguments.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "lambent/kernels/dispatch.h"

namespace lambent::ops {

const kernels::Table* kernels_for(std::initializer_list<std::reference_wrapper<const Tensor>> all) {
  for (const Tensor& x : all) {
    if (!x.defined()) continue;
    const bool known_type = x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16;
    if (!known_type || !x.is_cpu() || x.is_neg() || at::isTensorSubclassLike(x)) return nullptr;
  }
  return kernels::cpu_table();
}

Tensor empty_heads(at::IntArrayRef sizes, const at::TensorOptions& options) {
  const int64_t token = sizes[1] * sizes[3];
  return pooled_empty(sizes, {sizes[2] * token, sizes[3], token, 1}, options);
}

}  // namespace lambent::ops
