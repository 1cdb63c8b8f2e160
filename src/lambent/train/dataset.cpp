#include "lambent/train/dataset.h"

namespace lambent {

Dataset::Dataset(Source source)
    : source_(std::move(source)), part_{0, source_.size / source_.parts} {}

int64_t Dataset::typical_length() const {
  constexpr int64_t kSample = 32;
  int64_t tokens = 0;
  for (int64_t i = 0; i < kSample && size() > 0; ++i)
    tokens += std::ssize(for_evaluation(i * size() / kSample).labels);
  return std::max<int64_t>(ceil_div(tokens, kSample), 1);
}

Dataset Dataset::hold_out(int64_t count) {
  split_ = true;
  Dataset held = *this;
  held.part_.end = part_.begin += count;
  return held;
}

int64_t Dataset::in_source(int64_t index) const {
  const int64_t parts = source_.parts;
  const int64_t at = part_.begin + index / parts;
  return (split_ ? shuffled(at, source_.size / parts, Key(0).at("split")) : at) * parts +
         index % parts;
}

nn::Example Dataset::for_training(int64_t example, Key seed) const {
  const int64_t epoch = example / size();
  const int64_t index = in_source(shuffled(example % size(), size(), seed.at("order").at(epoch)));
  return source_.read(index, seed.at("masks").at(epoch).at(index), /*training=*/true);
}

nn::Example Dataset::for_evaluation(int64_t index) const {
  const int64_t at = in_source(index);
  return source_.read(at, Key(0).at("held out").at(at), /*training=*/false);
}

}  // namespace lambent
