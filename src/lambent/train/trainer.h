#pragma once

#include <chrono>

#include "lambent/base/run_folder.h"
#include "lambent/train/job.h"
#include "lambent/train/recipe.h"
#include "lambent/train/reports.h"

namespace lambent {

/// `lambent train`, on one rank. All ranks of the cluster make the same calls, and get the same
/// reports. The constructor checks all input before it writes anything, and resumes if asked to.
///
///   Trainer({.model = "gpt2-folder", .data = {"ids.npy"}, .out = "run"}).run();
class Trainer {
 public:
  explicit Trainer(const TrainOptions& options, const Inputs& inputs = {},
                   const Cluster& cluster = {});
  Trainer(TrainJob job, const Cluster& cluster);

  using Observer = std::function<void(const Report&)>;

  /// Trains to the end, with evaluations and checkpoints on the way, and saves the model in
  /// `out`/model. Once `stop` is true on any rank, it drops the step in flight, saves a checkpoint
  /// and returns false.
  bool run(const Observer& observer = {}, const std::function<bool()>& stop = {});

  /// The pieces of run(). The first two also write to metrics.jsonl.
  StepReport step();
  EvalReport evaluate();
  CheckpointReport save_checkpoint();
  void save_model();

  /// With every default filled in.
  const TrainOptions& options() const { return job_.options; }
  const TrainJob& job() const { return job_; }
  int64_t steps() const { return schedule_.steps; }
  int64_t steps_done() const { return steps_done_; }
  /// Whether the model has been saved.
  bool complete() const { return complete_; }
  const Store& store() const { return store_; }
  const Engine& engine() const { return engine_; }

 private:
  using Clock = std::chrono::steady_clock;

  const Group& world() const { return store_.mesh().world; }
  void check_ranks_agree() const;
  void start();
  void resume_from(int64_t step);
  /// Collective: what any rank wants after a step.
  struct Wishes {
    bool stop, save;
  };
  Wishes wishes(const std::function<bool()>& stop) const;

  TrainJob job_;
  optim::Schedule schedule_;
  Store store_;
  Learner learner_;
  Engine engine_;
  std::optional<RunFolder> folder_;  // on rank 0
  int64_t steps_done_ = 0;
  int64_t steps_saved_ = 0;
  Clock::time_point saved_at_ = Clock::now();
  int64_t skipped_in_a_row_ = 0;
  bool complete_ = false;
};

}  // namespace lambent
