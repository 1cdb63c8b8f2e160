#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "lambent/optim/forms.h"
#include "lambent/tensor/device.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::optim {
namespace {

/// A list of updates on its way to a card, with room there for their sums.
struct SentUpdates {
  SentUpdates(std::vector<kernels::Update> updates, at::Device device)
      : sums(at::empty({std::ssize(updates), 2}, at::device(device).dtype(at::kDouble))) {
    int64_t chunks = 0;
    for (kernels::Update& update : updates) {
      update.first_chunk = chunks;
      chunks += ceil_div(update.whole.count, kernels::kUpdateChunk);
    }
    const auto bytes = std::ssize(std::as_bytes(std::span(updates)));
    list = upload(at::from_blob(updates.data(), {bytes}, at::kByte), device);
    arguments = {.all = static_cast<kernels::Update*>(list.data_ptr()),
                 .count = std::ssize(updates),
                 .chunks = chunks,
                 .sums = static_cast<kernels::SquareSums*>(sums.data_ptr())};
  }

  Tensor sums, list;
  kernels::Updates arguments;
};

}  // namespace

Tensor card_square_sums(const kernels::CardTable& table, const Tensors& tensors) {
  std::vector<kernels::Update> updates;
  for (const Tensor& x : tensors)
    updates.push_back({.whole = {.count = x.numel(), .gradient = ops::array(x)}});
  const SentUpdates sent(std::move(updates), tensors[0].device());
  table.square_sums(sent.arguments);
  return sent.sums.narrow(1, 1, 1).contiguous();
}

Tensor card_step(const kernels::CardTable& table, std::span<const Slot> slots,
                 const StepOptions& options) {
  const at::Device device = slots[0].weight.device();
  const auto here = [&](const Tensor& scalar, at::ScalarType dtype) {
    return scalar.defined() ? upload(scalar, device).to(dtype) : scalar;
  };
  const Tensor scale = here(options.gradient_scale, at::kFloat);
  const Tensor skip = here(options.skip, at::kBool);
  std::vector<kernels::Update> updates;
  for (const Slot& slot : slots) updates.push_back(update_for(slot));
  SentUpdates sent(std::move(updates), device);
  Tensor ratios = sent.sums.new_empty({std::ssize(slots)});
  sent.arguments.gradient_scale = ops::floats(scale);
  sent.arguments.skip = skip.defined() ? skip.const_data_ptr<bool>() : nullptr;
  sent.arguments.ratios = ratios.data_ptr<double>();

  table.measure_updates(sent.arguments);
  if (options.sum_over_shards) options.sum_over_shards(sent.sums);
  table.apply_updates(sent.arguments);
  return ratios;
}

}  // namespace lambent::optim
