#pragma once

#include "lambent/train/dataset.h"
#include "lambent/train/inputs.h"

namespace lambent {

/// A training run as far as it can be settled without its weights or its ranks: the checked input,
/// and the options with every default filled in.
struct TrainJob {
  /// `ranks` is how many a launcher started. Without it, the options say.
  static TrainJob plan(TrainOptions options, const Inputs& given = {},
                       std::optional<int64_t> ranks = {});

  TrainOptions options;
  Inputs inputs;
  models::DecoderConfig config;
  Layout layout;
  Dataset training, held_out;
  std::string identity;  ///< see RunFolder
};

}  // namespace lambent
