#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <functional>

namespace stand_in {

constexpr c10::DeviceType kType = c10::kPrivateUse1;

inline std::atomic<int64_t> memory_bytes = int64_t{8} << 30U;

bool is_pinned(const void* data);

/// Work on the main stream is done at once, and that on any other only when something waits for it.
void queue_on_current_stream(std::function<void()> work);

}  // namespace stand_in
