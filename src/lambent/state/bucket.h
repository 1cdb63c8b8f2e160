#pragma once

#include <deque>

#include "lambent/base/arithmetic.h"
#include "lambent/mesh/group.h"

namespace lambent {

/// Who else holds a weight. ZeRO and the rows of a grid are both choices of these.
struct Sharding {
  /// Each member keeps a part of the weights, and gathers the rest only while it needs them.
  Group parts;
  /// The members keep the same part.
  Group replicas;
  /// Among replicas, 1 splits the update, and 2 also the gradient's sum over micro-batches.
  int64_t stage = 0;
};

/// Neighbouring parameters as one flat array, which travels as a unit.
class Bucket {
 public:
  /// Without `trains`, only the compute form is kept.
  Bucket(int64_t size, const at::TensorOptions& compute, bool trains, Sharding sharding);

  /// The stretch that this rank updates, and its fp32 weights, its gradient and its copy for
  /// compute. The copy is undefined where compute uses the weights themselves.
  Range owned() const { return owned_; }
  Tensor weight, gradient, copy;
  /// False on all but one of the ranks that own the same stretch.
  bool counted() const { return sharding_.stage > 0 || sharding_.replicas.rank() == 0; }

  /// Starts to bring the owned stretch's new values to the replicas.
  Transfer publish() const;

  bool gathers() const { return !sharding_.parts.alone(); }
  void prefetch();
  /// The whole array, in the compute type.
  const Tensor& acquire();
  void release();

  /// Where the whole gradient goes. It lasts for the step, or only until it is reduced.
  const Tensor& gradient_target();
  bool keeps_gradient() const { return !gathers() && sharding_.stage < 2; }
  /// Starts to sum a finished micro-batch's gradient over the ranks.
  void start_reduction(bool first, bool last);
  /// Waits for one leg of the reduction and starts the next. False if there was no next.
  bool advance_reduction();
  /// Turns a kept gradient, once summed over the replicas, back into this rank's term of that sum.
  void count_sum_once();

 private:
  int64_t size_;
  Sharding sharding_;
  Range owned_;
  Tensor part_, whole_;  // in the compute type
  Transfer gathering_;
  Tensor sums_, target_;  // fp32
  std::deque<std::function<Transfer()>> legs_;
  Transfer leg_;
};

}  // namespace lambent
