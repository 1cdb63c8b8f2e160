#pragma once

#include "lambent/state/store.h"

namespace lambent {

/// Lets any rank break off the pass in flight on all ranks, at the same point. Asking the others
/// makes the host wait, so it is done about once a second, and never in a shorter step or a
/// pipeline.
class StopPoll {
 public:
  using Request = std::function<bool()>;

  StopPoll(Store& store, Request request) : store_(store), request_(std::move(request)) {}

  /// Runs work() and says whether it got to the end. If not, no weight has changed.
  bool completes(const std::function<void()>& work);
  /// Sets the pace from the last work's time, on which all ranks must agree.
  void took(double seconds);

 private:
  Store& store_;
  Request request_;
  int64_t fetches_ = 0;
  int64_t fetches_between_polls_ = 4;
};

}  // namespace lambent
