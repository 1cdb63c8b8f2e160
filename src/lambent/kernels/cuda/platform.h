#pragma once

// All that the kernels need of CUDA besides its keywords. tests/card has another copy of this
// header, with which they run on the CPU.

#include <cuda_bf16.h>

#include "lambent/kernels/cuda/runtime.h"

#define LAMBENT_UNROLL _Pragma("unroll")
#define LAMBENT_KEEP_ROLLED _Pragma("unroll 1")

namespace lambent::kernels::cuda {

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  auto* stream = static_cast<cudaStream_t>(current_stream());
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, stream>>>(arguments...);
  check_launch();
}

template <class Kernel>
bool can_launch(Kernel* kernel) {
  cudaFuncAttributes attributes;
  const bool loaded = cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess;
  cudaGetLastError();
  return loaded;
}

/// The launch's shared_bytes.
__device__ __forceinline__ float* shared_floats() {
  extern __shared__ float4 shared[];
  return reinterpret_cast<float*>(shared);
}

/// The x of the thread whose number in this warp differs in these bits. The whole warp calls it.
__device__ __forceinline__ float exchange(float x, int bits) {
  return __shfl_xor_sync(0xFFFFFFFF, x, bits);
}

__device__ __forceinline__ void bring_to_cache(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
}

/// Both, rounded, with the first in the low half.
__device__ __forceinline__ uint32_t bf16_pair(float first, float second) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

/// exp2f(), without the three instructions that keep results below 2^-126.
__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace lambent::kernels::cuda
