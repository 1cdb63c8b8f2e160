#pragma once

#include "lambent/train/inputs.h"
#include "lambent/train/micro_batches.h"
#include "lambent/train/recipe.h"

namespace lambent {

/// A model on one rank's store, with its data: all that the trainer needs to know of either.
struct Learner {
  /// Training examples are numbered through the stage's epochs.
  std::function<MicroBatches(size_t stage, const Reading&)> training, evaluation;
  /// On the caller's examples.
  std::function<MicroBatches(std::span<const nn::Example>, const Reading&)> given;
  /// From the model that the run starts with, and from its own result.
  std::function<void(const Path& folder)> load, reload;
  std::function<void(const Path& folder)> save;
};

/// A training run as far as it can be settled without its weights or its ranks: the checked input,
/// and the options with every default filled in but the micro-batch.
struct TrainJob {
  /// `ranks` is how many a launcher started. Without it, the options say.
  static TrainJob plan(const TrainOptions& options, const Inputs& given = {},
                       std::optional<int64_t> ranks = {});

  TrainOptions options;
  Inputs inputs;
  std::optional<models::TransformerConfig> config;  ///< unless the model is the one for video
  Layout layout;
  std::vector<Stage> stages;
  std::vector<std::string> remarks;  ///< what a user should know of the task and the data
  std::string identity;              ///< see RunFolder
  std::function<Learner(Store&)> make_learner;
};

}  // namespace lambent
