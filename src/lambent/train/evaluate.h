#pragma once

#include "lambent/base/options.h"
#include "lambent/engine/engine.h"
#include "lambent/train/inputs.h"

namespace lambent {

struct Evaluation {
  Score score;
  int64_t too_long = 0;  ///< examples that were cut to the context
};

/// `lambent eval`: the model's loss and accuracy on all of the data. `progress` hears the share
/// done.
Evaluation evaluate(const EvalOptions& options, const Inputs& inputs = {},
                    const Cluster& cluster = {}, const std::function<void(double)>& progress = {});

}  // namespace lambent
