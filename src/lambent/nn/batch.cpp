#include "lambent/nn/batch.h"

#include <ATen/ops/tensor.h>

#include <algorithm>

namespace lambent::nn {

ops::Dropout Batch::dropout(double probability, uint32_t site) const {
  if (!token_keys.defined()) return {};
  return {probability, token_keys, site, first_feature};
}

Batch next_token_batch(std::span<const io::Sequence> sequences, std::span<const Key> keys,
                       at::Device device, const Group& sequence_group) {
  std::vector<int64_t> lengths;
  for (const io::Sequence& sequence : sequences) lengths.push_back(std::ssize(sequence.tokens));
  Batch batch{parallel::SequenceSplit::balanced(lengths, sequence_group)};
  const parallel::Spans& mine = batch.split.mine();

  std::vector<int64_t> tokens, positions, labelled, labels;
  std::vector<int32_t> all_keys;
  int64_t start = 0;
  for (size_t s = 0; s < sequences.size(); start += lengths[s++]) {
    const auto& [ids, starts] = sequences[s];
    if (!keys.empty()) {
      all_keys.resize(start + lengths[s]);
      ops::write_token_keys(keys[s], {0, lengths[s]}, all_keys.data() + start);
    }
    for (const int64_t first : starts) batch.documents.push_back(start + first);
    for (const Range span : {mine[2 * s], mine[2 * s + 1]}) {
      for (int64_t i = span.begin - start; i < span.end - start; ++i) {
        const auto next = std::ranges::upper_bound(starts, i);
        if (i + 1 < (next == starts.end() ? lengths[s] : *next)) {
          labelled.push_back(std::ssize(tokens));
          labels.push_back(ids[i + 1]);
        }
        tokens.push_back(ids[i]);
        positions.push_back(i - next[-1]);
      }
    }
  }
  const auto send = [&](const auto& values) { return at::tensor(values).to(device); };
  batch.tokens = send(tokens);
  batch.positions = send(positions);
  batch.labelled = send(labelled);
  batch.labels = send(labels);
  if (!keys.empty()) batch.all_keys = send(all_keys);
  batch.token_keys = parallel::select(batch.all_keys, mine);
  return batch;
}

}  // namespace lambent::nn
