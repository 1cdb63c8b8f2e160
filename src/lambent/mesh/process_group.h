#pragma once

#include "lambent/mesh/group.h"

namespace lambent {

/// The process group that torch.distributed has registered under this name, for a device.
Group group_named(const std::string& name, at::Device device);

}  // namespace lambent
