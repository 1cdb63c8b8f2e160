#include "lambent/tensor/tensor.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "lambent/base/pool.h"

namespace lambent {
namespace {

class PoolAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = pool::allocate(bytes);
    return {block, block, &pool::release, at::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

c10::Allocator* pool_allocator() {
  static auto* allocator = new PoolAllocator;  // storages may outlive static destructors
  return allocator;
}

constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);

}  // namespace

Tensor pooled_empty(at::IntArrayRef sizes, const at::TensorOptions& options) {
  if (!options.device().is_cpu()) return at::empty(sizes, options);
  return at::detail::empty_generic(sizes, pool_allocator(), kCpu, options.dtype().toScalarType(),
                                   std::nullopt);
}

Tensor pooled_empty(at::IntArrayRef sizes, at::IntArrayRef strides,
                    const at::TensorOptions& options) {
  if (!options.device().is_cpu()) return at::empty_strided(sizes, strides, options);
  return at::detail::empty_strided_generic(sizes, strides, pool_allocator(), kCpu,
                                           options.dtype().toScalarType());
}

int64_t peak_bytes(at::Device device) {
  if (device.is_cpu()) return pool::peak_bytes();
  return at::accelerator::getDeviceStats(at::accelerator::getDeviceIndex()).allocated_bytes[0].peak;
}

void reset_peak_bytes(at::Device device) {
  device.is_cpu() ? pool::reset_peak()
                  : at::accelerator::resetPeakStats(at::accelerator::getDeviceIndex());
}

Tensor pooled_copy(const Tensor& x, at::ScalarType dtype) {
  return pooled_empty(x.sizes(), x.options().dtype(dtype)).copy_(x.detach());
}

Tensor dense(const Tensor& x, at::ScalarType dtype) {
  const bool ready = !x.defined() || (x.is_contiguous() && x.scalar_type() == dtype);
  return ready ? x : pooled_copy(x, dtype);
}

Tensor dense(const Tensor& x) { return x.defined() ? dense(x, x.scalar_type()) : x; }

at::ScalarType sum_type(const Tensor& x) { return c10::promoteTypes(x.scalar_type(), at::kFloat); }

}  // namespace lambent
