// The stand-in's memory, streams and generator.

#include "device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "lambent/kernels/cuda/entries.h"
#include "lambent/tensor/device.h"

namespace stand_in {
// torch finds a device through objects that register themselves as the library loads.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
namespace {

const c10::Device kCard(kType, 0);

/// New memory is full of NaN, and a write just past its end aborts when it is freed.
class Memory final : public c10::DeviceAllocator {
 public:
  explicit Memory(c10::Device device) : device_(device) {}

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, device_};
    const auto size = static_cast<int64_t>(bytes);
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK_WITH(OutOfMemoryError, device_.is_cpu() || used_ + size <= memory_bytes,
                     "The stand-in is out of memory.");
    auto* block = new Block{this, new (kAlignment) uint8_t[bytes + kMargin], size};
    std::memset(block->data, kFill, bytes + kMargin);
    sizes_[block->data] = size;
    peak_ = std::max(peak_, used_ += size);
    return {block->data, block, release, device_};
  }

  bool holds(const void* data) {
    const std::scoped_lock lock(mutex_);
    return sizes_.contains(data);
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*card*/) override {}
  void resetPeakStats(c10::DeviceIndex /*card*/) override { peak_ = used_; }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*card*/) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].peak = peak_;
    return stats;
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*card*/) override {
    return {memory_bytes - used_, memory_bytes};
  }

 private:
  static constexpr std::align_val_t kAlignment{256};
  static constexpr size_t kMargin = 64;
  static constexpr uint8_t kFill = 0xFF;

  struct Block {
    Memory* owner;
    uint8_t* data;
    int64_t size;
  };

  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    const uint8_t* end = block->data + block->size;
    if (!std::all_of(end, end + kMargin, [](uint8_t byte) { return byte == kFill; })) std::abort();
    const std::scoped_lock lock(block->owner->mutex_);
    block->owner->used_ -= block->size;
    block->owner->sizes_.erase(block->data);
    operator delete[](block->data, kAlignment);
  }

  c10::Device device_;
  std::mutex mutex_;
  std::map<const void*, int64_t> sizes_;
  int64_t used_ = 0, peak_ = 0;
};

Memory& card_memory = *new Memory(kCard);
Memory& pinned_memory = *new Memory(c10::kCPU);

class Queue {
 public:
  void add(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(work));
  }
  int64_t end() {
    const std::scoped_lock lock(mutex_);
    return done_ + std::ssize(waiting_);
  }
  void run_to(int64_t end) {
    const std::scoped_lock lock(mutex_);
    for (; done_ < end; ++done_, waiting_.pop_front()) waiting_.front()();
  }

 private:
  std::mutex mutex_;
  std::deque<std::function<void()>> waiting_;
  int64_t done_ = 0;
};

std::array<Queue, 3> queues;
thread_local c10::StreamId current_stream = 0;

c10::Stream stream_numbered(c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, kCard, id);
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device exchangeDevice(c10::Device /*card*/) const override { return kCard; }
  c10::Device getDevice() const override { return kCard; }
  void setDevice(c10::Device /*card*/) const override {}
  void uncheckedSetDevice(c10::Device /*card*/) const noexcept override {}

  c10::Stream getStream(c10::Device /*card*/) const override {
    return stream_numbered(current_stream);
  }
  c10::Stream getDefaultStream(c10::Device /*card*/) const override { return stream_numbered(0); }
  c10::Stream getStreamFromGlobalPool(c10::Device /*card*/, bool /*urgent*/) const override {
    static std::atomic<int> given = 0;
    return stream_numbered(1 + given++ % 2);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_numbered(std::exchange(current_stream, stream.id()));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    queues[stream.id()].run_to(queues[stream.id()].end());
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*card*/,
              c10::EventFlag /*flag*/) const override {
    destroyEvent(*event, 0);
    *event = new Event{&queues[stream.id()], queues[stream.id()].end()};
  }
  void destroyEvent(void* event, c10::DeviceIndex /*card*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& /*stream*/) const override { synchronizeEvent(event); }
  void synchronizeEvent(void* event) const override {
    const auto [queue, end] = *static_cast<Event*>(event);
    queue->run_to(end);
  }

 private:
  using Event = std::pair<Queue*, int64_t>;
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*card*/) const override { return true; }
  at::Device getDeviceFromPtr(void* /*data*/) const override { return kCard; }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*card*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

[[maybe_unused]] const bool kRegistered = [] {
  c10::SetAllocator(kType, &card_memory);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  lambent::cards() = {kType, lambent::kernels::cuda::table(), lambent::cards().use_kernels,
                      [] { return true; }};
  return true;
}();

}  // namespace
// NOLINTEND(bugprone-throwing-static-initialization)

bool is_pinned(const void* data) { return pinned_memory.holds(data); }

void queue_on_current_stream(std::function<void()> work) {
  current_stream == 0 ? work() : queues[current_stream].add(std::move(work));
}

}  // namespace stand_in
