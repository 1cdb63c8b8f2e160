#include "lambent/kernels/cuda/runtime.h"

#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>

#include "lambent/base/error.h"
#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/dispatch.h"

namespace lambent::kernels::cuda {

void* current_stream() {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  cudaSetDevice(stream.device_index());  // torch may have put off making its context current
  return stream.stream();
}

void check_launch() {
  const cudaError_t status = cudaGetLastError();
  if (status != cudaSuccess) fail("a CUDA kernel did not start: ", cudaGetErrorString(status), ".");
}

std::shared_ptr<void> scratch(int64_t bytes) {
  const auto block = std::make_shared<c10::DataPtr>(c10::GetAllocator(c10::kCUDA)->allocate(bytes));
  return {block, block->get()};
}

}  // namespace lambent::kernels::cuda

const lambent::kernels::CardTable* lambent::kernels::cuda_table() { return cuda::table(); }
