#pragma once

#include "lambent/models/decoder.h"
#include "lambent/optim/step.h"

namespace lambent {

/// Makes each micro-batch when it is needed, so that a step's size costs no memory.
struct MicroBatches {
  int64_t count = 0;
  std::function<nn::Batch(int64_t)> make;
};

/// Means over the labelled tokens.
struct Score {
  double loss = 0;
  double accuracy = 0;
  int64_t labels = 0;
  int64_t tokens = 0;
};

Score evaluate(const models::Decoder& model, const MicroBatches& batches);

struct EngineOptions {
  optim::Rule rule;  ///< biases and norm weights get neither its decay nor its ratio
  double clip = 0;
  bool recompute = false;
};

struct StepResult {
  Score score;
  double gradient_norm = 0;          ///< before clipping; if it is not finite, nothing was changed
  std::vector<double> trust_ratios;  ///< of each logical tensor
};

/// Training steps on one model: forward and backward on each micro-batch, then the update. Losses
/// are summed, and divided once by the step's count of labels.
class Engine {
 public:
  Engine(Store& store, const models::Decoder& model, const EngineOptions& options);

  StepResult step(const MicroBatches& batches, double lr);

  /// The last step's gradient for a logical tensor, before clipping, in its checkpoint shape.
  Tensor gradient(size_t tensor) const;

 private:
  Store& store_;
  const models::Decoder& model_;
  EngineOptions options_;
  optim::Rule matrix_rule_, vector_rule_;
  std::vector<optim::Slot> slots_;  // one for each of the store's holdings
  Tensor label_share_;
};

}  // namespace lambent
