#pragma once

#include "lambent/engine/engine.h"
#include "lambent/models/transformer.h"

namespace lambent {

/// Some examples of a step or an evaluation.
struct Reading {
  Range examples;
  int64_t micro_batch = 1;
  std::optional<Key> seed;  ///< in training
};

/// This rank's examples in each micro-batch.
class Deal {
 public:
  Deal(const Reading& reading, const Mesh& mesh);

  int64_t count() const { return count_; }
  Range operator[](int64_t index) const;

 private:
  Range examples_;
  int64_t parts_, part_, count_;
};

/// The model's loss on this rank's part. It refers to the store and the model.
MicroBatches micro_batches(const Store& store, const models::Transformer& model,
                           const Reading& reading, std::function<nn::Example(int64_t)> example,
                           bool recompute = false);

}  // namespace lambent
