#include "lambent/tensor/copy_lane.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/StreamGuard.h>

namespace lambent {

void CopyLane::Copy::join() const {
  if (end) end->block(at::accelerator::getCurrentStream(end->device_index()));
}

void CopyLane::Copy::wait_on_host() const {
  if (end) end->synchronize();
}

CopyLane::CopyLane(at::Device device) {
  if (device.is_cpu()) return;
  stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

CopyLane::~CopyLane() {
  try {
    if (stream_) stream_->synchronize();
  } catch (const c10::Error&) {  // NOLINT(*-empty-catch): the card has failed, and has said so
  }
}

CopyLane::Copy CopyLane::start(const Tensor& to, const Tensor& from) const {
  if (!stream_) {
    to.copy_(from);
    return {};
  }
  c10::Event queued(stream_->device_type());
  queued.record(at::accelerator::getCurrentStream(stream_->device_index()));
  queued.block(*stream_);
  const c10::StreamGuard aside(*stream_);
  to.copy_(from, /*non_blocking=*/true);
  const auto end = std::make_shared<c10::Event>(stream_->device_type());
  end->record(*stream_);
  return {end};
}

}  // namespace lambent
