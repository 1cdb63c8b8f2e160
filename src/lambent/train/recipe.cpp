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
  const int64_t batch = options.tuned_batch.value_or(options.batch);
  const int64_t most_epochs = options.from_scratch ? 8 : 3;
  return static_cast<double>(std::min(ceil_div(useful_steps * batch, sequences), most_epochs));
}

int64_t at_least_one(double count) { return std::max<int64_t>(std::llround(count), 1); }

/// Sets each stage's batch and number of examples.
void share_out(TrainOptions& o, std::vector<Stage>& stages) {
  const double later_share = stages.size() > 1 ? o.second_share : 0;
  stages[0].batch = o.batch;
  if (stages.size() > 1) {
    if (!o.second_batch) o.second_batch = ceil_div(o.batch * stages[0].context, stages[1].context);
    stages[1].batch = *o.second_batch;
  }
  int64_t steps_left = o.steps.value_or(0);
  for (size_t i = 0; i < stages.size(); ++i) {
    Stage& stage = stages[i];
    const double share = i == 0 ? 1 - later_share : later_share;
    if (!o.steps) {
      stage.examples =
          at_least_one(o.epochs.value() * share * static_cast<double>(stage.sequences));
      continue;
    }
    const int64_t steps =
        i + 1 == stages.size()
            ? steps_left
            : std::min(at_least_one(share * static_cast<double>(steps_left)), steps_left - 1);
    stage.examples = steps * stage.batch;
    steps_left -= steps;
  }
}

}  // namespace

int64_t held_out_count(const TrainOptions& options, int64_t sequences, int64_t length) {
  constexpr int64_t kMostTokens = 65536;
  const auto share = static_cast<int64_t>(options.eval_split * static_cast<double>(sequences));
  return std::min(share, std::max<int64_t>(kMostTokens / length, 1));
}

double default_lr(const TrainOptions& o) {
  const Defaults& defaults = defaults_for(o.optimizer);
  return o.from_scratch ? defaults.scratch_lr : defaults.tuning_lr;
}

void fill_recipe(TrainOptions& o, std::vector<Stage>& stages) {
  if (!o.lr) o.lr = default_lr(o);
  if (!o.weight_decay) o.weight_decay = defaults_for(o.optimizer).weight_decay;
  if (!o.steps && !o.epochs) o.epochs = default_epochs(o, stages[0].sequences);
  share_out(o, stages);

  const optim::Recipe recipe{*o.lr, o.warmup, o.decay};
  int64_t steps = 0;
  for (Stage& stage : stages) {
    const auto tokens = static_cast<double>(stage.batch * stage.context);
    const double growth =
        o.tuned_batch ? tokens / static_cast<double>(*o.tuned_batch * stages[0].context) : 1;
    stage.schedule = recipe.schedule(ceil_div(stage.examples, stage.batch), growth);
    steps += stage.schedule.steps;
  }
  if (!o.eval_every) {
    // A forward pass is a third of a step's work, so this keeps evaluation near a tenth of the run.
    const int64_t affordable = ceil_div(3 * stages[0].held_out, o.batch);
    o.eval_every = std::max(ceil_div(steps, 10), affordable);
  }
}

optim::Rule rule_for(const TrainOptions& options) {
  const double decay = options.weight_decay.value();
  if (options.optimizer == "lamb") return optim::LAMBOptions{.weight_decay = decay};
  if (options.optimizer == "lars") return optim::LARSOptions{.weight_decay = decay};
  if (options.optimizer == "adamw") return optim::AdamWOptions{.weight_decay = decay};
  return optim::SGDOptions{.weight_decay = decay};
}

}  // namespace lambent
