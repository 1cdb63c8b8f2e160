#pragma once

// The defaults that depend on the model and the data.

#include "lambent/base/options.h"
#include "lambent/optim/rules.h"
#include "lambent/optim/schedule.h"

namespace lambent {

/// Sequences to hold out of `sequences`. The options' context is set.
int64_t held_out_count(const TrainOptions& options, int64_t sequences);

/// Fills in the learning rate, the decay, the length of the run and how often to evaluate.
void fill_recipe(TrainOptions& options, int64_t sequences, int64_t held_out);

// These take filled options.
int64_t total_examples(const TrainOptions& options, int64_t sequences);
optim::Schedule schedule_for(const TrainOptions& options, int64_t sequences);
optim::Rule rule_for(const TrainOptions& options);

}  // namespace lambent
