#pragma once

#include "lambent/engine/engine.h"
#include "lambent/train/inputs.h"

namespace lambent {

/// A model on one rank's store, with its data: all that the trainer needs to know of either.
struct Learner {
  /// Examples are numbered through the epochs.
  std::function<MicroBatches(Range examples, Key seed)> training;
  std::function<MicroBatches()> evaluation;
  std::function<void(const Path& folder)> load, save;
};

/// A training run as far as it can be settled without its weights or its ranks: the checked input,
/// and the options with every default filled in.
struct TrainJob {
  /// `ranks` is how many a launcher started. Without it, the options say.
  static TrainJob plan(const TrainOptions& options, const Inputs& given = {},
                       std::optional<int64_t> ranks = {});

  TrainOptions options;
  Inputs inputs;
  Layout layout;
  int64_t sequences = 0, held_out = 0;
  std::string identity;  ///< see RunFolder
  std::function<Learner(Store&)> make_learner;
};

}  // namespace lambent
