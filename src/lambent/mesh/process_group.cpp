#include "lambent/mesh/process_group.h"

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

#include <algorithm>

namespace lambent {

Group group_named(const std::string& name, at::Device device) {
  const auto group = c10d::resolve_process_group(name);
  const std::vector<at::Device> served = group->getDeviceTypes();
  // Gloo accepts a card's tensors, but not in all collectives.
  const bool direct = std::ranges::count(served, device.type(), &at::Device::type) > 0 &&
                      group->getBackend(device.type())->getBackendName() != "gloo";
  if (!direct) device = at::kCPU;
  return {group->getBackend(device.type()), device};
}

}  // namespace lambent
