#include "lambent/parallel/sequence_split.h"

#include <ATen/ops/cat.h>

#include "lambent/base/error.h"

namespace lambent::parallel {

int64_t token_count(const Spans& spans) {
  int64_t count = 0;
  for (const Range span : spans) count += span.size();
  return count;
}

Tensor select(const Tensor& all, const Spans& spans) {
  if (!all.defined() || token_count(spans) == all.size(0)) return all;
  Tensors parts;
  for (const Range span : spans) parts.push_back(all.slice(0, span.begin, span.end));
  return at::cat(parts);
}

Spans mirrored_chunks(const std::vector<int64_t>& lengths, int64_t rank, int64_t ranks) {
  Spans spans;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    for (const int64_t index : {rank, 2 * ranks - 1 - rank}) {
      const Range chunk = even_part(length, 2 * ranks, index);
      spans.push_back({start + chunk.begin, start + chunk.end});
    }
    start += length;
  }
  return spans;
}

SequenceSplit SequenceSplit::balanced(std::vector<int64_t> lengths, const Group& group) {
  SequenceSplit split{group, std::move(lengths)};
  for (int64_t rank = 0; rank < group.size(); ++rank)
    split.held.push_back(mirrored_chunks(split.lengths, rank, group.size()));
  return split;
}

SequenceSplit SequenceSplit::consecutive(int64_t batch, int64_t length, const Group& group) {
  const auto shapes = group.share({batch, length});
  int64_t total = 0;
  for (const auto& shape : shapes) {
    require(shape[0] == batch,
            "attention: the ranks hold parts of the same sequences, but their batches are ", batch,
            " and ", shape[0], ".");
    total += shape[1];
  }
  SequenceSplit split{group, std::vector<int64_t>(batch, total)};
  int64_t first = 0;
  for (const auto& shape : shapes) {
    Spans& spans = split.held.emplace_back();
    for (int64_t row = 0; row < batch; ++row)
      spans.push_back({row * total + first, row * total + first + shape[1]});
    first += shape[1];
  }
  return split;
}

}  // namespace lambent::parallel
