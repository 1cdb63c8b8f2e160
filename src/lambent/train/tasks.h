#pragma once

// For Lambent's own sources: the kinds of run. Each completes a job that has its options and its
// inputs, and returns the entries `model`, `data` and `eval_data` of its identity.

#include "lambent/base/json.h"
#include "lambent/train/job.h"

namespace lambent {

Json plan_transformer(TrainJob& job, std::optional<int64_t> ranks);

/// The built-in video model, on generated clips.
Json plan_shapes_model(TrainJob& job, std::optional<int64_t> ranks);

}  // namespace lambent
