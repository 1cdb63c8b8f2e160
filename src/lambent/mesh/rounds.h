#pragma once

// Collectives on bytes, as rounds in a Segment. Every member must call them in the same order.

#include <string_view>

#include "lambent/mesh/segment.h"

namespace lambent::mesh {

/// Combines equally long parts, in their order, into `out`, which may be one of them.
struct Reduction {
  std::string name;  ///< with the type, as "sum of Float"
  std::function<void(std::span<const std::byte* const> parts, Bytes out)> apply;
};

/// sends[m] arrives in member m's receives[this rank]. Any may be empty.
void exchange(Segment& segment, std::string_view operation, std::span<const Bytes> sends,
              std::span<const Bytes> receives);

/// `mine` arrives in every member's receives[this rank]. Each is empty or `bytes` long.
void share(Segment& segment, std::string_view operation, int64_t bytes, Bytes mine,
           std::span<const Bytes> receives);

/// `out` is the reduction of every member's parts[this rank]. All are equally long.
void reduce_scatter(Segment& segment, const Reduction& reduction, std::span<const Bytes> parts,
                    Bytes out);

void all_reduce(Segment& segment, const Reduction& reduction, Bytes data);

}  // namespace lambent::mesh
