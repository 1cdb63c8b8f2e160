#pragma once

// What differs between the CPU and a card, apart from the kernels themselves.

#include <string>

#include "lambent/base/error.h"
#include "lambent/kernels/kernels.h"
#include "lambent/tensor/tensor.h"

namespace lambent {

/// What `--device cuda` runs on. The tests put a stand-in here.
struct Cards {
  at::DeviceType type;
  const kernels::CardTable* kernels;  ///< null if none were built
  /// They have not run on a card, so the ATen forms serve unless LAMBENT_CUDA_KERNELS is 1.
  bool use_kernels;
  bool (*has_bf16_arithmetic)();  ///< of the current card
};
Cards& cards();

inline bool is_card(at::Device device) { return device.type() == cards().type; }

/// From --device: the CPU, or the current card. No fork can use a card after this has looked.
at::Device device_for(const std::string& option);

/// Whether bf16 products are faster than fp32 ones.
bool has_bf16_arithmetic(at::Device device);

/// From --precision.
at::ScalarType compute_type_for(const std::string& option, bool fast_bf16);

/// Null unless they are in use, and this is the current card, and it can run them.
const kernels::CardTable* card_kernels(at::Device device);

/// Throws unless the defined tensors share a device. Kernels would read a stray one blindly, and
/// the meta device accepts it.
void require_one_device(std::initializer_list<std::reference_wrapper<const Tensor>> all);

/// work(). If a card's memory runs out, throws an Error with this advice.
auto advise_on_memory(std::string_view advice, const auto& work) {
  try {
    return work();
  } catch (const c10::OutOfMemoryError&) {
    fail("the card has run out of memory; ", advice, ".");
  }
}

/// Host memory that a card can copy to and from on its own.
Tensor pinned_bytes(int64_t count);

/// host.to(device), without waiting for the work that a card has queued.
Tensor upload(const Tensor& host, at::Device device);

}  // namespace lambent
