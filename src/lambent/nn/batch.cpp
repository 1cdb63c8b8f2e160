#include "lambent/nn/batch.h"

#include <ATen/ops/tensor.h>

namespace lambent::nn {

ops::Dropout Batch::dropout(double probability, uint32_t site) const {
  if (!token_keys.defined()) return {};
  return {probability, token_keys, site};
}

Batch next_token_batch(std::span<const io::Sequence> sequences, std::span<const Key> keys,
                       at::Device device) {
  std::vector<int64_t> tokens, positions, documents, labelled, labels;
  std::vector<int32_t> token_keys;
  for (size_t s = 0; s < sequences.size(); ++s) {
    const io::Sequence& sequence = sequences[s];
    const int64_t length = std::ssize(sequence.tokens);
    if (!keys.empty()) {
      token_keys.resize(tokens.size() + length);
      ops::write_token_keys(keys[s], {0, length}, &token_keys[tokens.size()]);
    }
    for (size_t d = 0; d < sequence.documents.size(); ++d) {
      const int64_t first = sequence.documents[d];
      const int64_t end = d + 1 < sequence.documents.size() ? sequence.documents[d + 1] : length;
      documents.push_back(std::ssize(tokens));
      for (int64_t i = first; i < end; ++i) {
        if (i + 1 < end) {
          labelled.push_back(std::ssize(tokens));
          labels.push_back(sequence.tokens[i + 1]);
        }
        tokens.push_back(sequence.tokens[i]);
        positions.push_back(i - first);
      }
    }
  }
  const auto send = [&](const auto& values) { return at::tensor(values).to(device); };
  return {.tokens = send(tokens),
          .positions = send(positions),
          .documents = std::move(documents),
          .labelled = send(labelled),
          .labels = send(labels),
          .token_keys = keys.empty() ? Tensor() : send(token_keys)};
}

}  // namespace lambent::nn
