#include "lambent/tensor/tensor.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include <atomic>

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

/// Gives no memory, but counts it.
class MetaAllocator final : public c10::Allocator {
 public:
  static inline std::atomic<int64_t> used, peak;

  c10::DataPtr allocate(size_t bytes) override {
    auto* size = new int64_t(static_cast<int64_t>(bytes));
    peak = std::max<int64_t>(peak, used += *size);
    const auto release = [](void* context) {
      used -= *std::unique_ptr<int64_t>(static_cast<int64_t*>(context));
    };
    return {size, size, release, at::kMeta};
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {}
};

c10::Allocator* allocator_for(at::Device device) {
  static auto* meta = new MetaAllocator;
  static auto* allocator = new PoolAllocator;  // storages may outlive static destructors
  return device.is_meta() ? static_cast<c10::Allocator*>(meta) : allocator;
}

bool is_pooled(at::Device device) { return device.is_cpu() || device.is_meta(); }

}  // namespace

Tensor pooled_empty(at::IntArrayRef sizes, const at::TensorOptions& options) {
  if (!is_pooled(options.device())) return at::empty(sizes, options);
  return at::detail::empty_generic(sizes, allocator_for(options.device()),
                                   c10::DispatchKeySet(options.computeDispatchKey()),
                                   options.dtype().toScalarType(), std::nullopt);
}

Tensor pooled_empty(at::IntArrayRef sizes, at::IntArrayRef strides,
                    const at::TensorOptions& options) {
  if (!is_pooled(options.device())) return at::empty_strided(sizes, strides, options);
  return at::detail::empty_strided_generic(sizes, strides, allocator_for(options.device()),
                                           c10::DispatchKeySet(options.computeDispatchKey()),
                                           options.dtype().toScalarType());
}

int64_t peak_bytes(at::Device device) {
  if (device.is_meta()) return MetaAllocator::peak;
  if (device.is_cpu()) return pool::peak_bytes();
  return at::accelerator::getDeviceStats(at::accelerator::getDeviceIndex()).allocated_bytes[0].peak;
}

void reset_peak_bytes(at::Device device) {
  if (device.is_meta()) return MetaAllocator::peak.store(MetaAllocator::used);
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
