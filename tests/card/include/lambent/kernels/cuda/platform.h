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
#define __host__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)
#define LAMBENT_UNROLL
#define LAMBENT_KEEP_ROLLED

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

inline void bring_to_cache(const void* /*at*/) {}
float* shared_floats();
float exchange(float x, int bits);
uint32_t bf16_pair(float first, float second);
inline float power_of_two(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace lambent::kernels::cuda
