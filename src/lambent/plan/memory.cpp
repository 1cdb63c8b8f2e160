#include "lambent/plan/memory.h"

#include <ATen/DeviceAccelerator.h>

#include <algorithm>

#include "lambent/base/pool.h"
#include "lambent/base/system.h"
#include "lambent/ops/cross_entropy.h"

namespace lambent::plan {

ActivationBytes activation_bytes(const models::TransformerConfig& c, const Layout& layout,
                                 const Store::Options& store, bool recompute) {
  constexpr int64_t kWide = sizeof(float);
  const auto narrow = static_cast<int64_t>(at::elementSize(store.dtype));
  const int64_t queries = c.heads * c.head_width;
  const int64_t keys = c.key_heads * c.head_width;
  const int64_t hidden = (c.names.gate.empty() ? 1 : 2) * c.mlp_width;
  // Each of the two norms keeps its sum, and the layer after it keeps its result.
  int64_t block = 2 * (kWide + narrow) * c.width + narrow * (2 * queries + 2 * keys) +
                  narrow * (hidden + c.mlp_width);
  if (!c.names.query_norm.empty()) block += narrow * (queries + keys);

  const int64_t kept = recompute ? (kWide + narrow) * c.width : block;
  // The block at work has its gradients too, and when recomputed its activations.
  int64_t token = (store.trains ? c.layers * kept : 0) + (recompute ? 2 : 1) * block;
  if (c.image) token += (2 * kWide + narrow) * c.image->patch_values() * layout.columns;
  return {ops::kHeadChunkTokens * kWide * ceil_div(c.outputs(), layout.columns),
          ceil_div(token, layout.columns * layout.sequence)};
}

int64_t micro_batch_within(const MicroBatchLimits& limits, const Layout& layout,
                           at::Device device) {
  // More tokens on a rank gain little, and on a CPU they fall out of the cache.
  const int64_t enough = (device.is_cpu() ? 2048 : 32768) * layout.sequence;
  const int64_t room = limits.free_bytes / 4 * 3 - limits.needs.fixed;  // the rest is for gaps
  const int64_t fitting = room / std::max<int64_t>(limits.needs.per_token * limits.longest, 1);
  return std::max<int64_t>(std::min(enough / limits.typical, fitting), 1);
}

int64_t free_bytes(at::Device device, const Group& world) {
  pool::trim();
  const auto machine = static_cast<int64_t>(machine_id());
  const int64_t sharers = std::ranges::count(world.share({machine}), std::vector{machine});
  const int64_t mine =
      device.is_cpu()
          ? available_memory(sharers)
          : static_cast<int64_t>(
                at::accelerator::getMemoryInfo(at::accelerator::getDeviceIndex()).first);
  return std::ranges::min(world.share({mine}))[0];
}

}  // namespace lambent::plan
