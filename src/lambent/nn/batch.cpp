#include "lambent/nn/batch.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "lambent/tensor/device.h"

namespace lambent::nn {

namespace {

/// The tokens that this rank holds, on the host.
struct Rows {
  std::vector<int64_t> tokens, types, positions, labelled, labels;
  Tensors patches;

  void add(const Example& example, Range part) {
    if (example.patches.defined())
      patches.push_back(example.patches.slice(0, part.begin, part.end));
    for (int64_t i = part.begin; i < part.end; ++i) {
      if (example.labels[i] != kNoLabel) {
        labelled.push_back(std::ssize(positions));
        labels.push_back(example.labels[i]);
      }
      if (!example.tokens.empty()) tokens.push_back(example.tokens[i]);
      types.push_back(example.types.empty() ? 0 : example.types[i]);
      positions.push_back(i - std::ranges::upper_bound(example.documents, i)[-1]);
    }
  }
};

}  // namespace

Example next_token_example(std::vector<int64_t> tokens, std::vector<int64_t> documents) {
  std::vector<int64_t> labels(tokens.size(), kNoLabel);
  if (!tokens.empty()) std::copy(tokens.begin() + 1, tokens.end(), labels.begin());
  for (const int64_t start : documents) {
    if (start > 0) labels.at(start - 1) = kNoLabel;
  }
  return {std::move(tokens), std::move(labels), std::move(documents)};
}

ops::Dropout Batch::dropout(double probability, uint32_t site, bool labelled_only) const {
  if (!token_keys.defined() || probability == 0) return {};
  return {probability, labelled_only ? token_keys.index_select(0, labelled) : token_keys, site,
          first_feature};
}

Batch pack(std::span<const Example> examples, std::span<const Key> keys, int64_t width,
           at::Device device, const Mesh& mesh) {
  std::vector<int64_t> lengths;
  for (const Example& example : examples) lengths.push_back(std::ssize(example.labels));
  Batch batch{parallel::SequenceSplit::balanced(lengths, mesh.sequence)};
  batch.first_feature = mesh.columns.part_of(width).begin;
  const parallel::Spans& mine = batch.split.mine();

  Rows rows;
  std::vector<int32_t> all_keys;
  int64_t start = 0;
  for (size_t s = 0; s < examples.size(); start += lengths[s++]) {
    const Example& example = examples[s];
    if (!keys.empty()) {
      batch.seed += keys[s].bits();
      all_keys.resize(start + lengths[s]);
      ops::write_token_keys(keys[s], {0, lengths[s]}, all_keys.data() + start);
    }
    for (const int64_t first : example.documents) batch.documents.push_back(start + first);
    for (const Range span : {mine[2 * s], mine[2 * s + 1]})
      rows.add(example, {span.begin - start, span.end - start});
  }
  const auto& [tokens, types, positions, labelled, labels, patches] = rows;
  const auto send = [&](const auto& values) { return upload(at::tensor(values), device); };
  batch.tokens = send(tokens);
  batch.types = send(types);
  if (!patches.empty()) batch.patches = upload(at::cat(patches), device);
  batch.positions = send(positions);
  batch.labelled = send(labelled);
  batch.labels = send(labels);
  if (!keys.empty()) batch.all_keys = send(all_keys);
  batch.token_keys = parallel::select(batch.all_keys, mine);
  return batch;
}

}  // namespace lambent::nn
