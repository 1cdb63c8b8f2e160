#include "lambent/train/recipe.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "lambent/base/arithmetic.h"

namespace lambent {
namespace {

struct Defaults {
  double scratch_lr, tuning_lr, weight_decay;
};

const Defaults& defaults_for(const std::string& optimizer) {
  static const std::map<std::string, Defaults> kDefaults{
      {"lamb", {1e-2, 5e-4, 0.01}},
      {"lars", {4, 0.03, 1e-4}},
      {"adamw", {1e-3, 1e-4, 0.1}},
      {"sgd", {0.3, 0.03, 0}},
  };
  return kDefaults.at(optimizer);
}

/// One pass, or on small data as many as make a useful number of steps.
double default_epochs(const TrainOptions& options, int64_t sequences) {
  const int64_t useful_steps = options.from_scratch ? 500 : 100;
  const int64_t most_epochs = options.from_scratch ? 8 : 3;
  return static_cast<double>(
      std::min(ceil_div(useful_steps * options.batch, sequences), most_epochs));
}

}  // namespace

int64_t held_out_count(const TrainOptions& options, int64_t sequences) {
  constexpr int64_t kMostTokens = 65536;
  const auto share = static_cast<int64_t>(options.eval_split * static_cast<double>(sequences));
  return std::min(share, std::max<int64_t>(kMostTokens / options.context.value(), 1));
}

void fill_recipe(TrainOptions& options, int64_t sequences, int64_t held_out) {
  const Defaults& defaults = defaults_for(options.optimizer);
  if (!options.lr) options.lr = options.from_scratch ? defaults.scratch_lr : defaults.tuning_lr;
  if (!options.weight_decay) options.weight_decay = defaults.weight_decay;
  if (!options.steps && !options.epochs) options.epochs = default_epochs(options, sequences);
  if (!options.eval_every) {
    // A forward pass is a third of a step's work, so this keeps evaluation near a tenth of the run.
    const int64_t affordable = ceil_div(3 * held_out, options.batch);
    options.eval_every = std::max(ceil_div(schedule_for(options, sequences).steps, 10), affordable);
  }
}

int64_t total_examples(const TrainOptions& options, int64_t sequences) {
  if (options.steps) return *options.steps * options.batch;
  return std::max<int64_t>(std::llround(options.epochs.value() * static_cast<double>(sequences)),
                           1);
}

optim::Schedule schedule_for(const TrainOptions& options, int64_t sequences) {
  const int64_t steps = ceil_div(total_examples(options, sequences), options.batch);
  const double warmup = options.warmup * (options.warmup < 1 ? static_cast<double>(steps) : 1);
  return {options.lr.value(), std::llround(warmup), steps, options.decay};
}

optim::Rule rule_for(const TrainOptions& options) {
  const double decay = options.weight_decay.value();
  if (options.optimizer == "lamb") return optim::LAMBOptions{.weight_decay = decay};
  if (options.optimizer == "lars") return optim::LARSOptions{.weight_decay = decay};
  if (options.optimizer == "adamw") return optim::AdamWOptions{.weight_decay = decay};
  return optim::SGDOptions{.weight_decay = decay};
}

}  // namespace lambent
