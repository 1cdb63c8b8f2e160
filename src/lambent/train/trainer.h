#pragma once

#include <chrono>

#include "lambent/base/run_folder.h"
#include "lambent/train/fitting.h"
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

  /// A step on the caller's examples instead of the data's next; see kOwnBatches. Every rank passes
  /// the whole batch. Once `stop` is true on any rank, it returns nothing, and nothing has changed.
  std::optional<StepReport> step(std::span<const nn::Example> batch,
                                 const std::function<bool()>& stop = {});

  /// With every default filled in.
  const TrainOptions& options() const { return job_.options; }
  int64_t steps() const;
  int64_t steps_done() const { return steps_done_; }
  /// Whether the model has been saved.
  bool complete() const { return complete_; }
  const Store& store() const { return store_; }
  const Engine& engine() const { return engine_; }

 private:
  using Clock = std::chrono::steady_clock;

  const Group& world() const { return store_.mesh().world; }
  /// A step's stage, and how many of that stage's steps come before it.
  std::pair<size_t, int64_t> place_of(int64_t step) const;
  /// The next step, on batches(stage, reading).
  StepReport step_on(const std::function<MicroBatches(size_t, const Reading&)>& batches);
  void check_ranks_agree() const;
  void start();
  void resume_from(int64_t step);
  /// Collective: what any rank wants after a step.
  struct Wishes {
    bool stop, save;
  };
  Wishes wishes(const std::function<bool()>& stop) const;

  TrainJob job_;
  Fit fit_;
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
