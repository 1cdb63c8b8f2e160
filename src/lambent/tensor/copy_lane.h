#pragma once

#include <c10/core/Event.h>

#include "lambent/tensor/tensor.h"

namespace lambent {

/// Copies between a card and pinned memory on a stream of their own, so that they overlap the
/// card's work. On the CPU a copy is made at once.
class CopyLane {
 public:
  struct Copy {
    std::shared_ptr<c10::Event> end;

    /// Work that is queued from now on starts after the copy. Until then its tensors must be held.
    void join() const;
    void wait_on_host() const;
  };

  explicit CopyLane(at::Device device);
  CopyLane(const CopyLane&) = delete;
  CopyLane& operator=(const CopyLane&) = delete;
  ~CopyLane();

  /// It starts after the work that is queued so far.
  Copy start(const Tensor& to, const Tensor& from) const;

 private:
  std::optional<c10::Stream> stream_;
};

}  // namespace lambent
