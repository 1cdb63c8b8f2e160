#include "lambent/optim/step.h"

#include <ATen/DeviceGuard.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/kernels/dispatch.h"
#include "lambent/optim/forms.h"
#include "lambent/tensor/device.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::optim {
namespace {

bool same_order(const Tensor& a, const Tensor& b) {
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.size(dim) > 1 && a.stride(dim) != b.stride(dim)) return false;
  }
  return true;
}

/// x, or a copy whose elements lie as the weight's do. Zeros if x is undefined.
Tensor laid_out_like(const Tensor& weight, const Tensor& x, at::ScalarType dtype) {
  const bool dense = weight.is_non_overlapping_and_dense();
  if (x.defined()) {
    require(x.sizes() == weight.sizes(), "optimizer: a parameter of shape ", weight.sizes(),
            " has state or a gradient of shape ", x.sizes(), ".");
    const bool alike = x.scalar_type() == dtype && x.device() == weight.device();
    if (alike && (!dense || same_order(x, weight))) return x;
  }
  const auto options = weight.options().dtype(dtype);
  const Tensor fresh = dense ? pooled_empty(weight.sizes(), weight.strides(), options)
                             : pooled_empty(weight.sizes(), options);
  return x.defined() ? fresh.copy_(x) : fresh.zero_();
}

/// The kernels that take all of some tensors, if any do.
struct Kernels {
  const kernels::Table* cpu = nullptr;
  const kernels::CardTable* card = nullptr;

  explicit Kernels(const std::vector<const Tensor*>& tensors) {
    const at::Device device = tensors.empty() ? at::kCPU : tensors[0]->device();
    const bool suited = std::ranges::all_of(tensors, [&](const Tensor* x) {
      return x->device() == device && ops::suits_kernels(*x) && x->is_non_overlapping_and_dense();
    });
    if (!suited) return;
    cpu = device.is_cpu() ? kernels::cpu_table() : nullptr;
    card = card_kernels(device);
  }
};

}  // namespace

void State::prepare(const Rule& rule, const Tensor& weight) {
  require(weight.is_floating_point(), "optimizer: cannot update a parameter of type ",
          weight.dtype(), ".");
  const at::ScalarType wide = sum_type(weight);
  const auto counter = weight.options().dtype(at::kFloat);
  if (!step.defined()) step = at::zeros({}, counter);
  if (step.scalar_type() != at::kFloat || step.device() != weight.device()) step = step.to(counter);
  first = laid_out_like(weight, first, wide);
  if (std::holds_alternative<LAMBOptions>(rule)) second = laid_out_like(weight, second, wide);
  residual = weight.scalar_type() == wide ? Tensor() : laid_out_like(weight, residual, wide);
}

Tensor square_sums(const Tensors& tensors) {
  if (tensors.empty()) return at::zeros({0, 1}, at::kDouble);
  std::vector<const Tensor*> all;
  for (const Tensor& x : tensors) all.push_back(&x);
  const Kernels kernels(all);
  if (kernels.cpu != nullptr) return cpu_square_sums(*kernels.cpu, tensors);
  return kernels.card != nullptr ? card_square_sums(*kernels.card, tensors)
                                 : plain_square_sums(tensors);
}

Tensor clipping_factor(const Tensor& norm, double limit) { return (limit / norm).clamp_max(1); }

Tensor step(std::span<Slot> slots, const StepOptions& options) {
  const at::NoGradGuard no_grad;
  require(options.max_gradient_norm >= 0, "max_grad_norm must be at least 0, not ",
          options.max_gradient_norm, ".");
  const c10::OptionalDeviceGuard current(slots.empty() ? std::nullopt
                                                       : at::device_of(slots[0].weight));
  std::vector<const Tensor*> all;
  for (Slot& slot : slots) {
    require(
        slot.gradient.layout() == at::kStrided,
        "optimizer: sparse gradients are not supported; create the embedding with sparse=False.");
    slot.gradient = laid_out_like(slot.weight, slot.gradient, slot.gradient.scalar_type());
    all.insert(all.end(), {&slot.weight, &slot.gradient});
  }

  StepOptions clipped = options;
  if (options.max_gradient_norm > 0) {
    Tensors gradients;
    for (const Slot& slot : slots) gradients.push_back(slot.gradient);
    const Tensor sums = square_sums(gradients);
    if (options.sum_over_shards) options.sum_over_shards(sums);
    const Tensor scale = options.gradient_scale.defined()
                             ? options.gradient_scale.to(sums.options())
                             : sums.new_ones({});
    const Tensor norm = sums.sum().sqrt() * scale;
    clipped.gradient_scale = scale * clipping_factor(norm, options.max_gradient_norm);
  }
  const Kernels kernels(all);
  if (kernels.cpu != nullptr) return cpu_step(*kernels.cpu, slots, clipped);
  return kernels.card != nullptr ? card_step(*kernels.card, slots, clipped)
                                 : plain_step(slots, clipped);
}

}  // namespace lambent::optim
