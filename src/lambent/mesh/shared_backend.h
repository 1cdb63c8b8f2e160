#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "lambent/mesh/segment.h"

namespace lambent::mesh {

/// A c10d backend for CPU tensors, between ranks on one machine. Rank 0 creates `memory`, of
/// Segment::bytes_for(ranks), and the others open it. Returns once all have joined.
///
/// Reductions run in rank order, in fp32 or wider, so all ranks get the same bits in every run.
c10::intrusive_ptr<c10d::Backend> shared_backend(std::unique_ptr<SharedMemory> memory,
                                                 SegmentOptions options);

}  // namespace lambent::mesh
