#pragma once

#include "lambent/mesh/group.h"

namespace lambent {

/// The process group that torch.distributed has registered under this name, for a device. Without a
/// backend for that, it goes through the host.
Group group_named(const std::string& name, at::Device device);

}  // namespace lambent
