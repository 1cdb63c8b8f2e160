#include "lambent/train/dataset.h"

namespace lambent {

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

MicroBatches Dataset::training_batches(Range examples, Key seed, int64_t micro_batch,
                                       const Store& store) const {
  return batches(examples, seed, micro_batch, store);
}

MicroBatches Dataset::evaluation_batches(int64_t micro_batch, const Store& store) const {
  return batches({0, size()}, std::nullopt, micro_batch, store);
}

MicroBatches Dataset::batches(Range examples, std::optional<Key> seed, int64_t micro_batch,
                              const Store& store) const {
  const int64_t parts = store.mesh().layout.batch_parts();
  const int64_t count = ceil_div(examples.size(), micro_batch * parts);
  const auto make = [=, this, &store](int64_t index) {
    const Range mine =
        even_part(examples.size(), count * parts, index * parts + store.mesh().batch_part());
    std::vector<io::Sequence> sequences;
    std::vector<Key> keys;
    for (int64_t example = examples.begin + mine.begin; example < examples.begin + mine.end;
         ++example) {
      int64_t row = example;
      if (seed) {
        row = shuffled(example % size(), size(), seed->at("order").at(example / size()));
        keys.push_back(seed->at("dropout").at(example));
      }
      sequences.push_back((*this)[row]);
    }
    return nn::next_token_batch(sequences, keys, store.options().device, store.mesh().sequence);
  };
  return {count, make};
}

}  // namespace lambent
