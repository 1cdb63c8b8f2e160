#pragma once

#include "lambent/mesh/group.h"

namespace lambent::parallel {

/// Ascending ranges of packed tokens. A rank holds them one after another.
using Spans = std::vector<Range>;

int64_t token_count(const Spans& spans);
/// The rows of `all` in the spans.
Tensor select(const Tensor& all, const Spans& spans);

/// Each sequence is cut into 2 * ranks chunks, and a rank gets an early one and its mirror image,
/// so that all do equal work under a causal mask. There are two spans, perhaps empty, for each.
Spans mirrored_chunks(const std::vector<int64_t>& lengths, int64_t rank, int64_t ranks);

/// Which tokens of some sequences, packed end to end, each rank of a group holds.
struct SequenceSplit {
  /// In mirrored chunks, which the ring takes as they are.
  static SequenceSplit balanced(std::vector<int64_t> lengths, const Group& group);
  /// Of `batch` equally long sequences, each rank holds the next `length` tokens. A collective.
  static SequenceSplit consecutive(int64_t batch, int64_t length, const Group& group);
  /// The same for even shares of `length` tokens in all, which needs no collective.
  static SequenceSplit even(int64_t batch, int64_t length, const Group& group);

  const Spans& mine() const { return held[group.rank()]; }

  Group group;
  std::vector<int64_t> lengths;
  std::vector<Spans> held;
};

}  // namespace lambent::parallel
