#include "lambent/train/free_memory.h"

#include <ATen/DeviceAccelerator.h>

#include <algorithm>

#include "lambent/base/options.h"
#include "lambent/base/pool.h"
#include "lambent/base/system.h"

namespace lambent {
namespace {

/// Ranks whose collectives go through the host may share their cards.
int64_t free_on_the_card(const Group& world, int64_t on_this_machine) {
  at::accelerator::emptyCache();
  world.barrier();
  const size_t free = at::accelerator::getMemoryInfo(at::accelerator::getDeviceIndex()).first;
  const auto cards = static_cast<uint8_t>(at::accelerator::deviceCount());
  return static_cast<int64_t>(free) /
         (world.device().is_cpu() ? ceil_div(on_this_machine, cards) : 1);
}

}  // namespace

int64_t free_bytes(at::Device device, const Group& world, const std::string& limit) {
  pool::trim();
  const auto machine = static_cast<int64_t>(machine_id());
  const int64_t sharers = std::ranges::count(world.share({machine}), std::vector{machine});
  int64_t mine = device.is_cpu() ? available_memory(sharers) : free_on_the_card(world, sharers);
  if (!limit.empty()) mine = parse_bytes(limit) - (device.is_cpu() ? resident_memory() : 0);
  return std::ranges::min(world.share({mine}))[0];
}

int64_t room_to_plan(int64_t free, at::Device device) {
  constexpr int64_t kVendorBytes = 3LL << 29U;
  return device.is_cpu() ? free : std::max(free - kVendorBytes, free / 2) / 5 * 4;
}

}  // namespace lambent
