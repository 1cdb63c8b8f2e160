#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>

#include "lambent/base/arithmetic.h"
#include "lambent/tensor/tensor.h"

namespace c10d {
class Backend;
}

namespace lambent {

/// A collective that may still be running. Its tensors must be left alone until wait() returns.
class Transfer {
 public:
  Transfer() = default;
  explicit Transfer(std::function<void()> finish) : finish_(std::move(finish)) {}

  /// Does nothing the second time.
  void wait();

 private:
  std::function<void()> finish_;
};

/// Ranks that take part in collectives together, outside autograd. All members must make the same
/// calls in the same order, on contiguous tensors. A call returns when it is complete, unless it is
/// given kOverlap. If another rank has failed, it throws a PeerError.
class Group {
 public:
  enum Timing : uint8_t { kNow, kOverlap };

  /// This process alone: its collectives are copies at most.
  Group() = default;
  /// `device` is where the backend wants its tensors. If that is the CPU, a card's go through host
  /// memory, which is how ranks share a card.
  Group(const c10::intrusive_ptr<c10d::Backend>& backend, at::Device device);

  /// A member with no peers, for a dry run. Its collectives only count their bytes.
  static Group imagined(int64_t rank, int64_t size);

  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  bool alone() const { return size_ == 1; }
  at::Device device() const { return device_; }
  /// This member's even share of [0, count).
  Range part_of(int64_t count) const { return even_part(count, size_, rank_); }

  Transfer all_reduce(const Tensor& x, Timing timing = kNow) const;
  /// `whole` has size() parts like `part`, which may be this rank's own among them.
  Transfer all_gather(const Tensor& whole, const Tensor& part, Timing timing = kNow) const;
  Transfer reduce_scatter(const Tensor& part, const Tensor& whole, Timing timing = kNow) const;
  /// The counts are of rows, from and for each member.
  Transfer all_to_all(const Tensor& out, const Tensor& in, std::vector<int64_t> received,
                      std::vector<int64_t> sent, Timing timing = kNow) const;
  Transfer broadcast(const Tensor& x, int64_t root, Timing timing = kNow) const;

  /// A broadcast of a tensor of any type and strides.
  void copy_from_first(const Tensor& x) const;
  /// Every member's values, on the host, as [members][values]. A barrier too.
  std::vector<std::vector<int64_t>> share(const std::vector<int64_t>& values) const;
  void barrier() const { share({0}); }
  /// The first member whose value is not member 0's, if there is one.
  std::optional<int64_t> first_to_differ(uint64_t value) const;

  /// Some neighbouring members, as a group that needs no set-up. It has all_to_all() alone, and all
  /// teams must call that at the same points.
  Group team(int64_t first, int64_t size) const;

  /// The bytes that this rank has sent, as a ring algorithm would send them.
  int64_t sent_bytes() const { return *sent_; }
  /// From now on, this group's bytes count among the other's.
  void count_with(const Group& other) { sent_ = other.sent_; }

 private:
  /// call(out, in, overlap) starts the collective, on tensors that the backend takes. A rank that
  /// only sends has no `out`, and the call gets `in` for both.
  template <class Call>
  Transfer launch(const Tensor& out, const Tensor& in, int64_t bytes, Timing timing,
                  const Call& call) const;

  std::shared_ptr<c10d::Backend> backend_;
  at::Device device_ = at::kCPU;
  int64_t rank_ = 0, size_ = 1;
  std::shared_ptr<int64_t> sent_ = std::make_shared<int64_t>(0);
};

}  // namespace lambent
