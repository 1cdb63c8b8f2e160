#pragma once

#include <string>

#include "lambent/mesh/group.h"

namespace lambent {

/// This rank's share of the memory that is free on its device, or what is left of `limit`.
/// All ranks call it, and all get the least.
int64_t free_bytes(at::Device device, const Group& world, const std::string& limit = {});

/// What micro-batches are chosen to fill. On a card that leaves room for what the cost model does
/// not count: the vendor's workspaces, a larger chunk of logits, and the ATen forms' temporaries.
int64_t room_to_plan(int64_t free, at::Device device);

}  // namespace lambent
