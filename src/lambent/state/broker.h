#pragma once

#include <map>
#include <set>

#include "lambent/state/store.h"

namespace lambent {

/// Drives stores' buckets for a model that is not ours, whose ranks may use different weights, in
/// different orders, in different numbers of passes. Before each collective the ranks tell each
/// other what they need, and all serve every need, so none waits for a call that another never
/// makes. Gradients are summed over passes and ranks until they are cleared.
class Broker {
 public:
  /// `host` has all the ranks, on the CPU. dropped(weight) says whether the model has let go of
  /// that weight's gradient, which clears it. gained(weight) hears when it has one again.
  Broker(Group host, std::function<bool(size_t)> dropped, std::function<void(size_t)> gained)
      : host_(std::move(host)), dropped_(std::move(dropped)), gained_(std::move(gained)) {}

  /// Weights are numbered in the order of these calls.
  void add(const Store::Place& place, bool trains);

  /// The whole weight, flat, in its compute type.
  Tensor fetch(size_t weight);
  void add_gradient(size_t weight, const Tensor& gradient);
  /// The gradient becomes zero, but the weight still has one.
  void zero_gradient(size_t weight);
  /// On any rank, as of the last end_pass() or sum_gradients(); or on this one since.
  bool has_gradient(size_t weight) const { return weights_[weight].used; }

  /// After a forward pass that fetched, and after each backward pass.
  void end_pass(bool backward);
  /// Serves the others until all have called it.
  void wait() { ask(kWait); }
  /// Before a collective within a pass. Throws on all ranks if one has no such pass to run.
  void meet() { ask(kMeet); }
  /// Waits until all ranks call it. The holdings' gradients are then whole sums. Returns whether
  /// the ranks' numbers of backward passes differed.
  bool sum_gradients(bool for_step);

 private:
  enum Need : uint8_t { kGather, kReduce, kMeet, kPassEnd, kWait, kSums, kStep };
  struct Weight {
    size_t bundle;
    Range range;
    bool expected;         // it had a gradient here in the last backward pass
    bool arrived = false;  // in this one
    bool waiting = false;  // in a gradient that has yet to be reduced
    bool stale = true;     // what is kept of its gradient is void
    bool used = false;
  };
  struct Bundle {
    Bucket* bucket;
    std::vector<size_t> weights;
  };

  void ask(Need need, size_t bundle = 0);
  void gather(const std::set<size_t>& wanted);
  void reduce(Bundle& bundle);
  void finish_reduction();
  /// As a pass starts, since its activations will need the room.
  void drop_cleared_gradients();
  void notice_dropped(size_t weight);
  /// Makes `used` the same on all ranks.
  void share_uses();
  void reopen_sums();
  void zero_stale(Bundle& bundle);

  Group host_;
  std::function<bool(size_t)> dropped_;
  std::function<void(size_t)> gained_;
  std::vector<Weight> weights_;
  std::vector<Bundle> bundles_;

  static constexpr size_t kNone = SIZE_MAX;
  std::set<size_t> gathered_;  // the same on all ranks
  size_t in_use_ = kNone;
  /// What came after each two gathers in a row tells what to prefetch.
  std::pair<size_t, size_t> recent_{kNone, kNone};
  std::map<std::pair<size_t, size_t>, size_t> successors_;

  Bucket* reducing_ = nullptr;
  bool uneven_ = false;  // a rank has waited out another's pass since the last sums
  bool summed_ = false;  // kept gradients hold sums over the ranks, not this rank's terms
  bool added_ = false;   // since then, on any rank
};

}  // namespace lambent
