#pragma once

#include <deque>

#include "lambent/base/arithmetic.h"
#include "lambent/mesh/group.h"
#include "lambent/state/pager.h"

namespace lambent {

/// Who else holds a weight. ZeRO and the rows of a grid are both choices of these.
struct Sharding {
  /// Each member keeps a part of the weights, and gathers the rest only while it needs them.
  Group parts;
  /// The members keep the same part.
  Group replicas;
  /// Among replicas, 1 splits the update, and 2 also the gradient's sum over micro-batches.
  int64_t stage = 0;
  /// Parts are cast as they are gathered, so that no copy for compute is kept. Not with a stage.
  bool casts = false;
};

/// A bucket's elements on a rank, given the sizes of the groups of its Sharding.
struct BucketSizes {
  BucketSizes(int64_t elements, int64_t parts, int64_t replicas, int64_t stage)
      : whole(round_up(elements, 32 * parts * replicas)),
        part(whole / parts),
        owned(stage > 0 ? part / replicas : part),
        sums(stage == 2 ? owned : part) {}

  int64_t whole;  ///< with padding
  int64_t part;   ///< of the weights for compute
  int64_t owned;  ///< of the fp32 weights and the optimizer's state
  int64_t sums;   ///< of the gradient
};

/// Neighbouring parameters as one flat array, which travels as a unit.
class Bucket {
 public:
  /// Without `trains`, only the compute form is kept. With a pager, all that is kept is its.
  Bucket(int64_t size, const at::TensorOptions& compute, bool trains, Sharding sharding,
         Pager* pager = nullptr);

  /// The stretch that this rank updates, and its fp32 weights, its gradient and its copy for
  /// compute. The copy is undefined where compute uses the weights themselves.
  Range owned() const { return owned_; }
  Tensor weight, gradient, copy;
  /// Gives the gradient's memory back, unless it is kept or offloaded, until it is next pinned or
  /// reduced into. Returns whether there was any.
  bool drop_gradient();
  [[nodiscard]] Pager::Pin pin_gradient() const;
  /// False on all but one of the ranks that own the same stretch.
  bool counted() const { return sharding_.stage > 0 || sharding_.replicas.rank() == 0; }

  /// Starts to bring the owned stretch's new values to the replicas.
  Transfer publish() const;

  bool gathers() const { return !sharding_.parts.alone() || pager_ != nullptr; }
  void prefetch();
  /// The whole array, in the compute type.
  const Tensor& acquire();
  void release();

  /// Where the whole gradient goes. It lasts for the step, or only until it is reduced.
  const Tensor& gradient_target(bool first = true);
  bool keeps_gradient() const { return !gathers() && sharding_.stage < 2; }
  /// Starts to sum a finished micro-batch's gradient over the ranks.
  void start_reduction(bool first, bool last);
  /// Waits for one leg of the reduction and starts the next. False if there was no next.
  bool advance_reduction();
  /// Turns a kept gradient, once summed over the replicas, back into this rank's term of that sum.
  void count_sum_once();

 private:
  void restore_gradient() const;
  void start_gathering(const Tensor& kept);

  int64_t size_ = 0;
  Sharding sharding_;
  Pager* pager_;
  at::ScalarType compute_type_;
  Range owned_;
  Tensor part_, whole_;  // in the compute type
  Transfer gathering_;
  Tensor sums_, target_;  // fp32
  std::deque<std::function<Transfer()>> legs_;
  Transfer leg_;
};

}  // namespace lambent
