#pragma once

#include "lambent/parallel/sequence_split.h"

namespace lambent::parallel {

/// Ulysses' all-to-all. Before it, a rank has all heads of the tokens that it holds. After it, rank
/// r has part r % degree of the heads, for the tokens of place r / degree in the ring. With a
/// degree of 1 it only brings the tokens into the ring's order, and does nothing if they are.
class HeadExchange {
 public:
  HeadExchange(const SequenceSplit& split, const std::vector<Spans>& ring, int64_t degree);

  /// Both are differentiable, and take tensors of [tokens, heads, width].
  Tensors to_ring(const Tensors& xs) const { return apply(xs, /*forth=*/true); }
  Tensors from_ring(const Tensors& xs) const { return apply(xs, /*forth=*/false); }

 private:
  Tensors apply(const Tensors& xs, bool forth) const;
  /// `y` is complete once the transfer has been waited for.
  Transfer start(const Tensor& x, Tensor& y, bool forth, Group::Timing timing) const;

  Group group_;
  int64_t degree_;
  bool needed_;
  int64_t held_tokens_, ring_tokens_;
  /// For each rank: the rows that go there from here, and the rows that its tokens become here.
  std::vector<Spans> held_rows_, ring_rows_;
};

}  // namespace lambent::parallel
