#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lambent {

/// Notices damage and change, not forgery. Checkpoints store it, so it must never change. To cover
/// several blocks, pass each result as the next `start`.
uint64_t checksum(std::span<const std::byte> bytes, uint64_t start = 0);

}  // namespace lambent
