#include "lambent/train/stop_poll.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

namespace lambent {
namespace {

struct Stopped : std::exception {};

}  // namespace

bool StopPoll::completes(const std::function<void()>& work) {
  if (store_.mesh().layout.pipeline > 1) {  // stages are never at the same point
    work();
    return true;
  }
  fetches_ = 0;
  store_.pulse = [this] {
    if (++fetches_ % fetches_between_polls_ != 0) return;
    if (std::ranges::max(store_.mesh().world.share({request_ && request_() ? 1 : 0}))[0] != 0)
      throw Stopped();
  };
  const auto unhook = c10::make_scope_exit([this] { store_.pulse = nullptr; });
  try {
    work();
  } catch (const Stopped&) {
    store_.abandon();
    return false;
  }
  return true;
}

void StopPoll::took(double seconds) {
  fetches_between_polls_ =
      1 + static_cast<int64_t>(static_cast<double>(fetches_) / std::max(seconds, 1e-3));
}

}  // namespace lambent
