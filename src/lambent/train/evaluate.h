#pragma once

#include "lambent/base/options.h"
#include "lambent/engine/engine.h"
#include "lambent/train/inputs.h"

namespace lambent {

/// `lambent eval`: next-token loss and accuracy on all of the data. `progress` hears the share
/// done.
Score evaluate(const EvalOptions& options, const Inputs& inputs = {}, const Cluster& cluster = {},
               const std::function<void(double)>& progress = {});

}  // namespace lambent
