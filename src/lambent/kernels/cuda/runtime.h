#pragma once

// What the CUDA kernels borrow from LibTorch, behind functions that need none of its headers.

#include <cstdint>
#include <memory>

namespace lambent::kernels::cuda {

struct Grid {
  int64_t blocks;
  int64_t threads;  ///< of a block; whole warps
  int64_t shared_bytes = 0;
};

void* current_stream();
void check_launch();

/// Memory on the card, which serves all work that is queued while it is held.
std::shared_ptr<void> scratch(int64_t bytes);

}  // namespace lambent::kernels::cuda
