#include "lambent/mesh/process_group.h"

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

namespace lambent {

Group group_named(const std::string& name, at::Device device) {
  return {c10d::resolve_process_group(name)->getBackend(device.type()), device};
}

}  // namespace lambent
