#include "lambent/state/pager.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "lambent/base/arithmetic.h"
#include "lambent/base/error.h"
#include "lambent/tensor/device.h"

namespace lambent {
namespace {

constexpr int64_t kAlignment = ScratchFile::kAlignment;
/// A chunk of the update writes this many arrays while the next is at work.
constexpr size_t kWritesInFlight = 4;

Tensor aligned_part(const Tensor& room) {
  const auto lead = -reinterpret_cast<uintptr_t>(room.const_data_ptr()) % kAlignment;
  return room.narrow(0, static_cast<int64_t>(lead), room.numel() - kAlignment);
}

void point(const Tensor& tensor, void* data) {
  tensor.storage().set_data_ptr_noswap({data, tensor.device()});
}

}  // namespace

int64_t Pager::Block::bytes() const {
  return round_up(static_cast<int64_t>(tensor.nbytes()), kAlignment);
}

Pager::Pager(at::Device device, const std::optional<Path>& folder)
    : device_(device), inward_(device), outward_(device) {
  if (folder) file_.emplace(*folder);
}

Tensor Pager::allocate(int64_t count, at::ScalarType dtype, Kind kind) {
  Tensor tensor = at::empty({0}, at::device(device_).dtype(dtype));
  if (count == 0) return tensor;
  const size_t bytes = count * at::elementSize(dtype);
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(
      {c10::Storage::use_byte_size_t(), bytes, at::DataPtr(nullptr, tensor.device())});
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({count});
  Block& block = blocks_[tensor.storage().unsafeGetStorageImpl()] = {tensor, kind};
  if (file_) block.offset = file_->reserve(block.bytes());
  in_order_.push_back(&block);
  return tensor;
}

void Pager::keep_resident(int64_t bytes) {
  std::ranges::stable_sort(in_order_, {}, &Block::kind);
  for (Block* block : in_order_) {
    block->resident = block->bytes() <= bytes;
    if (block->resident) bytes -= block->bytes();
  }
}

Pager::Block* Pager::find(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  const auto found = blocks_.find(tensor.storage().unsafeGetStorageImpl());
  return found == blocks_.end() ? nullptr : &found->second;
}

Tensor Pager::host_room(int64_t bytes) {
  if (device_.is_cpu()) return at::empty({bytes}, at::kByte);
  if (!slab_.defined() || slab_.numel() < bytes) {
    // torch rounds pinned memory up to a power of two, which would waste a third on single blocks.
    const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(bytes, pinned_ / 16)));
    require(size < available_memory(1), "--offload cpu has filled the host's memory, at ",
            pinned_ >> 20U, " MiB on this rank; use --offload disk.");
    slab_ = pinned_bytes(size);
    pinned_ += size;
  }
  return std::exchange(slab_, slab_.slice(0, bytes)).narrow(0, 0, bytes);
}

void Pager::move(Block& block, bool out) {
  const Tensor& buffer = block.buffer;
  if (!file_) {
    if (!block.host.defined()) block.host = host_room(block.bytes());
    const auto copy = out ? outward_.start(block.host, buffer) : inward_.start(buffer, block.host);
    block.moving = std::async(std::launch::deferred, [copy] { copy.join(); });
    return;
  }
  const Tensor host =
      device_.is_cpu() ? buffer : aligned_part(pinned_bytes(block.bytes() + kAlignment));
  const CopyLane::Copy copy = out ? outward_.start(host, buffer) : CopyLane::Copy();
  block.moving = std::async(std::launch::async, [this, out, host, copy, offset = block.offset] {
    copy.wait_on_host();
    const std::span bytes(static_cast<std::byte*>(host.data_ptr()), host.nbytes());
    out ? file_->write(offset, bytes) : file_->read(offset, bytes);
  });
  if (out) return;
  block.moving = std::async(std::launch::deferred, [this, read = block.moving, buffer, host] {
    read.get();
    inward_.start(buffer, host).join();
  });
}

void Pager::bring(Block& block, bool values) {
  if (block.buffer.defined()) return;
  block.buffer = aligned_part(
      pooled_empty({block.bytes() + kAlignment}, at::device(device_).dtype(at::kByte)));
  if (values && block.stored) move(block, /*out=*/false);
  if (values && !block.stored) block.buffer.zero_();
}

void Pager::prefetch(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    if (Block* block = find(tensor)) bring(*block, /*values=*/true);
  }
}

Pager::Pin Pager::pin(Pager* pager, const Tensors& tensors, Access access) {
  Pin pin;
  if (pager == nullptr) return pin;
  pin.pager_ = pager;
  if (access != kOverwrite) pager->prefetch(tensors);  // all at once
  for (const Tensor& tensor : tensors) {
    Block* block = pager->find(tensor);
    if (block == nullptr) continue;
    pager->bring(*block, /*values=*/false);
    if (block->moving.valid()) block->moving.get();
    block->moving = {};
    point(block->tensor, block->buffer.data_ptr());
    block->dirty = block->dirty || access != kRead;
    ++block->pins;
    pin.blocks_.push_back(tensor.storage().unsafeGetStorageImpl());
  }
  // Here and not in a pin's destructor, so that a failed write can throw.
  while (pager->writing_.size() > kWritesInFlight) pager->finish_oldest_write();
  return pin;
}

Pager::Pin& Pager::Pin::operator=(Pin&& other) noexcept {
  std::swap(pager_, other.pager_);
  std::swap(blocks_, other.blocks_);
  return *this;
}

Pager::Pin::~Pin() {  // NOLINT(*-exception-escape)
  for (const void* block : blocks_) pager_->unpin(pager_->blocks_.at(block));
}

void Pager::unpin(Block& block) {
  if (--block.pins > 0) return;
  point(block.tensor, nullptr);
  if (block.resident) return;
  if (std::exchange(block.dirty, false)) {
    block.stored = true;
    move(block, /*out=*/true);
    writing_.push_back(&block);
  }
  drop_if_idle(block);
}

void Pager::drop_if_idle(Block& block) {
  if (block.pins == 0 && !block.resident && !block.moving.valid()) block.buffer.reset();
}

void Pager::finish_oldest_write() {
  Block& block = *writing_.front();
  if (block.moving.valid()) block.moving.get();  // a failure stays, and is thrown again
  block.moving = {};
  writing_.pop_front();
  drop_if_idle(block);
}

Tensor Pager::snapshot(const Tensor& tensor) {
  const Pin held = pin(this, {tensor}, kRead);
  const Block* block = find(tensor);
  return block == nullptr ? tensor
                          : block->buffer.view(tensor.scalar_type()).narrow(0, 0, tensor.numel());
}

void Pager::settle() {
  writing_.assign(in_order_.begin(), in_order_.end());
  while (!writing_.empty()) finish_oldest_write();
}

}  // namespace lambent
