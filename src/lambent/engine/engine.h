#pragma once

#include <map>

#include "lambent/engine/executor.h"
#include "lambent/engine/updater.h"

namespace lambent {

/// Means over the labelled tokens of all ranks.
struct Score {
  double loss = 0;
  double accuracy = 0;
  int64_t labels = 0;
  int64_t tokens = 0;
};

Score evaluate(Store& store, const MicroBatches& batches);

struct EngineOptions {
  optim::Rule rule;  ///< biases and norm weights get neither its decay nor its ratio
  double clip = 0;
};

struct StepResult {
  Score score;
  double gradient_norm = 0;          ///< before clipping; if it is not finite, nothing was changed
  std::vector<double> trust_ratios;  ///< of each logical tensor
};

/// Training steps on one model: forward and backward on each micro-batch, then the update. Losses
/// are summed, and divided once by the step's count of labels. All ranks get the same result.
class Engine {
 public:
  Engine(Store& store, const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  StepResult step(const MicroBatches& batches, double lr);

  /// The same without its wait for the device. Returns the figures that the result is made of.
  Tensor launch_step(const MicroBatches& batches, double lr);
  /// For each of the store's holdings, the last step's gradient before clipping.
  Tensors gradients() const;

  Updater& updater() { return updater_; }

 private:
  Store& store_;
  double clip_;
  Updater updater_;
  Tensor label_share_;
};

}  // namespace lambent
