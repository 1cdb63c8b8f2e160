#pragma once

// The defaults that depend on the model and the data, and the stages of a run.

#include "lambent/base/options.h"
#include "lambent/optim/rules.h"
#include "lambent/optim/schedule.h"

namespace lambent {

/// A stretch of a run, with a context and a warm-up of its own.
struct Stage {
  int64_t context = 0;
  int64_t sequences = 0, held_out = 0;
  int64_t typical = 0, longest = 0;  ///< tokens in a sequence
  // From the recipe:
  int64_t batch = 0;
  int64_t examples = 0;  ///< in all its steps
  optim::Schedule schedule;
};

/// How many of `sequences`, each of about `length` tokens, to hold out.
int64_t held_out_count(const TrainOptions& options, int64_t sequences, int64_t length);

double default_lr(const TrainOptions& options);

/// Fills in the learning rate, the decay, the length of the run and how often to evaluate, and
/// completes the stages.
void fill_recipe(TrainOptions& options, std::vector<Stage>& stages);

/// Takes filled options.
optim::Rule rule_for(const TrainOptions& options);

}  // namespace lambent
