#include "lambent/tensor/kernel_arguments.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "lambent/kernels/dispatch.h"
#include "lambent/tensor/device.h"

namespace lambent::ops {

namespace {

/// On the meta device an operation makes the tensors that it would for a kernel, and does no work.
constexpr kernels::Table kIdle{
    .matmul = [](const kernels::Matmul&) {},
    .attention = [](const kernels::Attention&) {},
    .attention_backward = [](const kernels::Attention&, const kernels::AttentionGradients&) {},
    .norm = [](const kernels::Norm&) {},
    .norm_backward = [](const kernels::Norm&, const kernels::NormGradients&) {},
    .activate = [](const kernels::Activate&) {},
    .activate_backward = [](const kernels::Activate&, const kernels::ActivateGradients&) {},
    .rotate = [](const kernels::Rotate&) {},
    .cross_entropy = [](const kernels::CrossEntropy&) {},
    .sum_rows = [](const kernels::SumRows&) {}};

}  // namespace

bool suits_kernels(const Tensor& x) {
  const bool known_type = x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16;
  return known_type && !x.is_neg() && !at::isTensorSubclassLike(x);
}

const kernels::Table* kernels_for(std::initializer_list<std::reference_wrapper<const Tensor>> all) {
  require_one_device(all);
  const at::Device device = all.begin()->get().device();
  if (device.is_meta()) return kernels::cpu_table() != nullptr ? &kIdle : nullptr;
  for (const Tensor& x : all) {
    if (x.defined() && !suits_kernels(x)) return nullptr;
  }
  if (device.is_cpu()) return kernels::cpu_table();
  const kernels::CardTable* table = card_kernels(device);
  return table != nullptr ? &table->operations : nullptr;
}

Tensor empty_heads(at::IntArrayRef sizes, const at::TensorOptions& options) {
  const int64_t token = sizes[1] * sizes[3];
  return pooled_empty(sizes, {sizes[2] * token, sizes[3], token, 1}, options);
}

}  // namespace lambent::ops
