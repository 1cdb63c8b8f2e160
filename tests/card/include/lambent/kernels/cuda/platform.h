#pragma once

// Takes the place of the real header, so that the CUDA kernels compile as plain C++. Each thread of
// a block is a fiber; see blocks.cpp.

#include <bit>
#include <cmath>
#include <functional>

#include "lambent/kernels/cuda/runtime.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)

namespace lambent::kernels::cuda {

struct Index {
  unsigned x = 0;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

void run_grid(Grid grid, const std::function<void()>& thread);

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, const Arguments&... arguments) {
  run_grid(grid, [&] { kernel(arguments...); });
}

template <class Kernel>
bool can_launch(Kernel* /*kernel*/) {
  return true;
}

float* shared_floats();
float exchange(float x, int bits);
uint16_t bf16_bits(float x);

}  // namespace lambent::kernels::cuda
