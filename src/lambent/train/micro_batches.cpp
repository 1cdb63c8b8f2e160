#include "lambent/train/micro_batches.h"

#include "lambent/tensor/autograd.h"

namespace lambent {

Deal::Deal(const Reading& reading, const Mesh& mesh)
    : examples_(reading.examples),
      parts_(mesh.layout.batch_parts()),
      part_(mesh.batch_part()),
      count_(ceil_div(examples_.size(), reading.micro_batch * parts_)) {}

Range Deal::operator[](int64_t index) const {
  const Range mine = even_part(examples_.size(), count_ * parts_, index * parts_ + part_);
  return {examples_.begin + mine.begin, examples_.begin + mine.end};
}

MicroBatches micro_batches(const Store& store, const models::Transformer& model,
                           const Reading& reading, std::function<nn::Example(int64_t)> example,
                           bool recompute) {
  const Deal deal(reading, store.mesh());
  const auto make = [=, &store, &model, example = std::move(example),
                     seed = reading.seed](int64_t index) {
    std::vector<nn::Example> examples;
    std::vector<Key> keys;
    for (int64_t number = deal[index].begin; number < deal[index].end; ++number) {
      examples.push_back(example(number));
      if (seed) keys.push_back(seed->at("dropout").at(number));
    }
    const nn::Batch batch = nn::pack(std::exchange(examples, {}), keys, model.config().width,
                                     store.options().device, store.mesh());
    const auto forward = [=, &model](const Tensor& input) {
      return model.features(batch, {.recompute = recompute}, input);
    };
    const auto score = [=, &model](const Tensor& features) {
      const auto [totals, gradient] = model.head().score(features, batch);
      if (gradient.defined()) ops::backpropagate({features}, {gradient});
      return totals;
    };
    return MicroBatch{model.input_shape(batch), forward, score};
  };
  return {deal.count(), make};
}

}  // namespace lambent
