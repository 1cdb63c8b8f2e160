#include "lambent/parallel/sequence_split.h"

#include <ATen/ops/cat.h>

#include "lambent/base/error.h"

namespace lambent::parallel {
namespace {

/// Each rank holds its one of `parts` of every sequence.
SequenceSplit split_alike(int64_t batch, const Spans& parts, const Group& group) {
  const int64_t length = parts.back().end;
  SequenceSplit split{group, std::vector<int64_t>(batch, length)};
  for (const Range part : parts) {
    Spans& spans = split.held.emplace_back();
    for (int64_t row = 0; row < batch; ++row)
      spans.push_back({row * length + part.begin, row * length + part.end});
  }
  return split;
}

}  // namespace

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
  Spans parts;
  for (int64_t first = 0; const auto& shape : group.share({batch, length})) {
    require(shape[0] == batch,
            "attention: the ranks hold parts of the same sequences, but their batches are ", batch,
            " and ", shape[0], ".");
    first = parts.emplace_back(Range{first, first + shape[1]}).end;
  }
  return split_alike(batch, parts, group);
}

SequenceSplit SequenceSplit::even(int64_t batch, int64_t length, const Group& group) {
  Spans parts;
  for (int64_t rank = 0; rank < group.size(); ++rank)
    parts.push_back(even_part(length, group.size(), rank));
  return split_alike(batch, parts, group);
}

}  // namespace lambent::parallel
