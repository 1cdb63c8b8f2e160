#include "lambent/train/dataset.h"

#include "lambent/tensor/autograd.h"

namespace lambent {

Deal::Deal(Range examples, int64_t micro_batch, const Mesh& mesh)
    : examples_(examples),
      parts_(mesh.layout.batch_parts()),
      part_(mesh.batch_part()),
      count_(ceil_div(examples.size(), micro_batch * parts_)) {}

Range Deal::operator[](int64_t index) const {
  const Range mine = even_part(examples_.size(), count_ * parts_, index * parts_ + part_);
  return {examples_.begin + mine.begin, examples_.begin + mine.end};
}

Dataset::Dataset(io::TokenFiles files) : files_(std::move(files)), part_{0, files_.size()} {}

io::Sequence Dataset::operator[](int64_t index) const {
  const int64_t at = part_.begin + index;
  return files_[split_ ? shuffled(at, files_.size(), Key(0).at("split")) : at];
}

Dataset Dataset::hold_out(int64_t count) {
  split_ = true;
  Dataset held = *this;
  held.part_.end = part_.begin += count;
  return held;
}

MicroBatches Dataset::micro_batches(const Store& store, const models::Decoder& model,
                                    const Reading& reading) const {
  const Deal deal(reading.examples, reading.micro_batch, store.mesh());
  const auto run = [=, this, &store, &model, seed = reading.seed](int64_t index) {
    std::vector<io::Sequence> sequences;
    std::vector<Key> keys;
    for (int64_t example = deal[index].begin; example < deal[index].end; ++example) {
      sequences.push_back(
          (*this)[seed ? shuffled(example % size(), size(), seed->at("order").at(example / size()))
                       : example]);
      if (seed) keys.push_back(seed->at("dropout").at(example));
    }
    nn::Batch batch =
        nn::next_token_batch(sequences, keys, store.options().device, store.mesh().sequence);
    batch.first_feature = store.mesh().columns.part_of(model.config().width).begin;
    const Tensor features = model.features(batch, {.recompute = reading.recompute});
    const nn::Head::Score score = model.head().score(features, batch);
    if (score.gradient.defined()) ops::backpropagate({features}, {score.gradient});
    return score.totals;
  };
  return {deal.count(), run};
}

}  // namespace lambent
