#pragma once

#include "lambent/base/run_folder.h"
#include "lambent/train/dataset.h"
#include "lambent/train/inputs.h"
#include "lambent/train/recipe.h"
#include "lambent/train/reports.h"

namespace lambent {

/// `lambent train`. The constructor checks all input before it writes anything.
///
///   Trainer({.model = "gpt2-folder", .data = {"ids.npy"}, .out = "run"}).run();
class Trainer {
 public:
  explicit Trainer(const TrainOptions& options, const Inputs& inputs = {});

  using Observer = std::function<void(const Report&)>;

  /// Trains to the end, evaluating on the way, and saves the model in `out`/model.
  void run(const Observer& observer = {});

  /// The pieces of run(). Each report also goes to metrics.jsonl.
  StepReport step();
  EvalReport evaluate();
  void save_model() const;

  /// With every default filled in.
  const TrainOptions& options() const { return job_.options; }
  int64_t steps() const { return schedule_.steps; }
  int64_t sequences() const { return job_.training.size(); }
  int64_t held_out() const { return job_.held_out.size(); }
  const Store& store() const { return store_; }
  const Engine& engine() const { return engine_; }

 private:
  struct Job {
    TrainOptions options;
    Inputs inputs;
    models::DecoderConfig config;
    Dataset training, held_out;
  };

  static Job resolve(TrainOptions options, const Inputs& given);

  Job job_;
  optim::Schedule schedule_;
  Store store_;
  models::Decoder model_;
  Engine engine_;
  std::optional<RunFolder> folder_;
  int64_t steps_done_ = 0;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace lambent
