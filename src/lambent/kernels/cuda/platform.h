#pragma once

// All that the kernels need of CUDA besides its keywords. tests/card has another copy of this
// header, with which they run on the CPU.

#include <cuda_bf16.h>

#include "lambent/kernels/cuda/runtime.h"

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

__device__ __forceinline__ uint16_t bf16_bits(float x) {
  return __bfloat16_as_ushort(__float2bfloat16_rn(x));
}

}  // namespace lambent::kernels::cuda
