#include "lambent/tensor/device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>

#include <cstdlib>

#include "lambent/base/error.h"
#include "lambent/kernels/dispatch.h"

namespace lambent {
namespace {

bool asked_for_kernels() {
  const char* setting = std::getenv("LAMBENT_CUDA_KERNELS");
  return setting != nullptr && std::string_view(setting) == "1";
}

/// The one hook that tells, without CUDA's headers, whether a card is Ampere or later.
bool cuda_has_bf16() { return at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8(); }

}  // namespace

Cards& cards() {
  static Cards cards{at::kCUDA, kernels::cuda_table(), asked_for_kernels(), cuda_has_bf16};
  return cards;
}

at::Device device_for(const std::string& option) {
  const at::DeviceType type = cards().type;
  const bool found =
      option != "cpu" && at::globalContext().getAcceleratorHooksInterface(type).isAvailable();
  require(found || option != "cuda", "--device cuda: torch finds no CUDA card; use --device cpu.");
  if (!found) return at::kCPU;
  at::globalContext().lazyInitDevice(type);
  return {type, at::accelerator::getDeviceIndex()};
}

bool has_bf16_arithmetic(at::Device device) {
  if (device.is_cpu()) return kernels::has_bf16_arithmetic();
  if (!is_card(device)) return false;
  const c10::DeviceGuard current(device);
  return cards().has_bf16_arithmetic();
}

at::ScalarType compute_type_for(const std::string& option, bool fast_bf16) {
  return option == "bf16" || (option == "auto" && fast_bf16) ? at::kBFloat16 : at::kFloat;
}

const kernels::CardTable* card_kernels(at::Device device) {
  const Cards& all = cards();
  if (!all.use_kernels || all.kernels == nullptr || !is_card(device) ||
      device.index() != at::accelerator::getDeviceIndex())
    return nullptr;
  thread_local std::pair<at::Device, bool> last{at::kCPU, false};
  if (last.first != device) last = {device, all.kernels->run_here()};
  return last.second ? all.kernels : nullptr;
}

void require_one_device(std::initializer_list<std::reference_wrapper<const Tensor>> all) {
  const Tensor& first = *all.begin();
  for (const Tensor& x : all) {
    if (!x.defined() || x.device() == first.device()) continue;
    fail("an operation's tensors must be on one device, but ", first.sizes(), " is on ",
         first.device(), " and ", x.sizes(), " on ", x.device(), ".");
  }
}

Tensor pinned_bytes(int64_t count) {
  return at::empty({count}, at::dtype(at::kByte).pinned_memory(true));
}

Tensor upload(const Tensor& host, at::Device device) {
  if (!is_card(device) || !host.is_cpu() || host.numel() == 0) return host.to(device);
  return at::empty(host.sizes(), host.options().pinned_memory(true))
      .copy_(host)
      .to(device, host.scalar_type(), /*non_blocking=*/true);
}

}  // namespace lambent
