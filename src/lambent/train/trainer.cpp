#include "lambent/train/trainer.h"

#include <algorithm>
#include <cmath>

#include "lambent/base/checksum.h"
#include "lambent/base/json.h"
#include "lambent/engine/checkpoint.h"
#include "lambent/state/weights.h"
#include "lambent/tensor/device.h"
#include "lambent/train/stop_poll.h"

namespace lambent {
namespace {

constexpr int64_t kMostSkippedInARow = 10;

/// Each value's largest over the ranks.
std::vector<int64_t> worst(const Group& world, std::vector<int64_t> values) {
  for (const auto& theirs : world.share(values)) {
    std::ranges::transform(values, theirs, values.begin(), std::ranges::max);
  }
  return values;
}

/// Those that this run has yet to use.
std::string ways_to_save_memory(const TrainOptions& o, int64_t micro_batch, int64_t ranks) {
  std::vector<std::string> ways;
  if (micro_batch > 1) ways.push_back(concat("a --micro-batch below ", micro_batch));
  if (!o.recompute) ways.emplace_back("--recompute");
  if (ranks > 1 && o.layout.zero < 3) ways.emplace_back("--zero 3");
  if (o.offload == "off") ways.emplace_back("--offload cpu");
  ways.insert(ways.end(), {"a shorter --context", "more --ranks"});
  return "use " + alternatives(ways);
}

}  // namespace

Trainer::Trainer(const TrainOptions& options, const Inputs& inputs, const Cluster& cluster)
    : Trainer(TrainJob::plan(options, inputs, cluster.world.size()), cluster) {}

Trainer::Trainer(TrainJob job, const Cluster& cluster)
    : job_(std::move(job)),
      fit_(fit_in_memory(job_, cluster.world)),
      store_(fit_.store, {cluster, job_.layout}),
      learner_(job_.make_learner(store_)),
      engine_(advise_on_memory("use more --ranks with --zero 3, or --offload cpu", [&] {
        return Engine(store_, {rule_for(options()), options().clip});
      })) {
  job_.options.device = store_.options().device.is_cpu() ? "cpu" : "cuda";
  job_.options.precision = store_.options().dtype == at::kFloat ? "fp32" : "bf16";
  job_.options.micro_batch = fit_.micro_batches[0];
  if (fit_.store.pager) fit_.store.pager->keep_resident(fit_.resident_bytes);
  start();
}

int64_t Trainer::steps() const {
  int64_t count = 0;
  for (const Stage& stage : job_.stages) count += stage.schedule.steps;
  return count;
}

std::pair<size_t, int64_t> Trainer::place_of(int64_t step) const {
  const int64_t first = job_.stages[0].schedule.steps;
  return step <= first ? std::pair(0UL, step - 1) : std::pair(1UL, step - first - 1);
}

void Trainer::check_ranks_agree() const {
  const TrainOptions& o = options();
  const std::string run = concat(job_.identity, job_.layout.description(), o.layout.sequence_mode,
                                 o.layout.pipeline_schedule, o.offload, o.precision,
                                 o.micro_batch.value(), o.recompute, o.eval_every.value());
  const auto other = world().first_to_differ(checksum(std::as_bytes(std::span(run))));
  require(!other, "ranks 0 and ", other.value_or(0),
          " differ in their model, data, options or precision; give all the same, and --precision "
          "if their chips differ.");
}

void Trainer::start() {
  check_ranks_agree();
  const Path out = options().out;
  const bool leads = world().rank() == 0;
  std::vector<int64_t> found{0, 0};  // whether the run is complete, and its latest checkpoint
  if (leads && options().resume && RunFolder::holds_a_run(out)) {
    const std::vector<int64_t> saved = folder_.emplace(options(), job_.identity).checkpoints();
    found = {folder_->complete() ? 1 : 0, saved.empty() ? 0 : saved.back()};
  }
  found = world().share(found)[0];
  complete_ = found[0] != 0;
  if (complete_) {
    steps_done_ = steps();
    return learner_.reload(out / "model");
  }
  if (found[1] > 0) {
    resume_from(found[1]);
  } else if (options().from_scratch) {
    initialise(store_, Key(options().seed).at("weights"));
  } else {
    learner_.load(job_.inputs.model);
  }
  world().barrier();  // no rank has found fault with the input
  if (leads && !folder_) folder_.emplace(options(), job_.identity);
  if (leads) folder_->continue_from(steps_done_, options());
}

void Trainer::resume_from(int64_t step) {
  const Path folder = RunFolder::checkpoint(options().out, step);
  std::string identity;
  try {
    const Json json = Json::parse(checkpoint_run(folder));
    const Fields run(json, "its manifest");
    require(run.get<int64_t>("step") == step, "its manifest is of another step.");
    skipped_in_a_row_ = run.get<int64_t>("skipped_in_a_row");
    identity = run.raw("identity").dump();
    load_checkpoint(folder, store_, engine_.updater());
  } catch (const PeerError&) {
    throw;
  } catch (const Error& error) {
    fail("cannot resume from ", folder.string(), ": ", error.what(),
         " If it is damaged, move it away, and --resume takes the one before.");
  }
  RunFolder::check_identity(job_.identity, identity, folder);
  steps_done_ = steps_saved_ = step;
}

Trainer::Wishes Trainer::wishes(const std::function<bool()>& stop) const {
  const TrainOptions& o = options();
  const double minutes = std::chrono::duration<double>(Clock::now() - saved_at_).count() / 60;
  const bool timed = o.save_minutes > 0 && minutes >= o.save_minutes && steps_done_ < steps();
  const bool counted = o.save_every && steps_done_ % *o.save_every == 0;
  const auto any = worst(world(), {stop && stop() ? 1 : 0, timed || counted ? 1 : 0});
  // Weights that give no finite gradient must not push the good checkpoints out.
  return {any[0] != 0, any[1] != 0 && skipped_in_a_row_ == 0};
}

bool Trainer::run(const Observer& observer, const std::function<bool()>& stop) {
  const auto tell = [&](const Report& report) {
    if (observer) observer(report);
  };
  const auto save = [&] {
    if (steps_done_ > steps_saved_) tell(save_checkpoint());
  };
  StopPoll poll(store_, stop);
  while (!complete_) {
    const bool last = steps_done_ == steps();
    const bool evaluates =
        job_.stages[0].held_out > 0 && (last || steps_done_ % options().eval_every.value() == 0);
    if (evaluates && !poll.completes([&] { tell(evaluate()); })) break;
    if (last) {
      save_model();
      continue;
    }
    StepReport report;
    if (!poll.completes([&] { report = step(); })) break;
    poll.took(report.seconds);
    tell(report);
    const Wishes wished = wishes(stop);
    if (wished.stop) break;
    if (wished.save) save();
  }
  if (!complete_) save();
  return complete_;
}

StepReport Trainer::step() {
  require(job_.stages[0].sequences > 0, "this run has no data of its own; give step() a batch.");
  return step_on(learner_.training);
}

std::optional<StepReport> Trainer::step(std::span<const nn::Example> batch,
                                        const std::function<bool()>& stop) {
  require(learner_.given != nullptr, "this model trains only on its own data.");
  const auto batches = [&](size_t /*stage*/, Reading reading) {
    reading.examples = {0, std::ssize(batch)};
    reading.seed = reading.seed.value().at(steps_done_);
    return learner_.given(batch, reading);
  };
  std::optional<StepReport> report;
  const auto work = [&] { report = step_on(batches); };
  if (stop) {
    StopPoll(store_, stop).completes(work);
  } else {
    work();
  }
  return report;
}

StepReport Trainer::step_on(const std::function<MicroBatches(size_t, const Reading&)>& batches) {
  require(steps_done_ < steps(), "the run has taken all its ", steps(), " steps.");
  const auto start = Clock::now();
  const at::Device device = store_.options().device;
  reset_peak_bytes(device);
  const int64_t sent_before = world().sent_bytes();
  const TrainOptions& o = options();
  const auto [index, before] = place_of(steps_done_ + 1);
  const Stage& stage = job_.stages[index];
  const Reading reading{
      {before * stage.batch, std::min((before + 1) * stage.batch, stage.examples)},
      fit_.micro_batches[index],
      index == 0 ? Key(o.seed) : Key(o.seed).at("second stage")};
  const double lr = stage.schedule(before + 1);
  const StepResult result =
      advise_on_memory(ways_to_save_memory(o, reading.micro_batch, world().size()),
                       [&] { return engine_.step(batches(index, reading), lr); });
  const auto costs = worst(world(), {std::chrono::nanoseconds(Clock::now() - start).count(),
                                     peak_bytes(device), world().sent_bytes() - sent_before});
  StepReport report{.step = ++steps_done_,
                    .loss = result.score.loss,
                    .grad_norm = result.gradient_norm,
                    .lr = lr,
                    .tokens = result.score.tokens,
                    .seconds = static_cast<double>(costs[0]) / 1e9,
                    .peak_bytes = costs[1],
                    .sent_bytes = costs[2],
                    .skipped = !std::isfinite(result.gradient_norm)};
  if (optim::adapts(rule_for(o)) && !report.skipped) {
    report.trust_ratios = ratios_by_kind(store_.tensors(), result.trust_ratios);
  }
  if (folder_) folder_->append_metrics(to_json(report));
  skipped_in_a_row_ = report.skipped ? skipped_in_a_row_ + 1 : 0;
  if (skipped_in_a_row_ >= std::min(kMostSkippedInARow, steps())) {
    world().barrier();  // rank 0 has written the line
    fail("the run has diverged: the last ", skipped_in_a_row_, " gradients, up to step ",
         steps_done_, ", were not finite; lower --lr.",
         steps_saved_ > 0 ? " Its checkpoints are kept." : "");
  }
  return report;
}

EvalReport Trainer::evaluate() {
  require(job_.stages[0].held_out > 0, "the run has no held-out data; give --eval-data.");
  const size_t stage = place_of(steps_done_).first;
  const Reading all{{0, job_.stages[stage].held_out}, fit_.micro_batches[stage]};
  const EvalReport report{steps_done_, lambent::evaluate(store_, learner_.evaluation(stage, all))};
  if (folder_ && !complete_) folder_->append_metrics(to_json(report));
  return report;
}

CheckpointReport Trainer::save_checkpoint() {
  require(!complete_ && steps_done_ > steps_saved_,
          "the run has taken no step since it was last saved.");
  const Path folder = RunFolder::checkpoint(options().out, steps_done_);
  if (folder_) folder_->sync_metrics();
  const auto [index, before] = place_of(steps_done_);
  const Stage& stage = job_.stages[index];
  const Json run{{"step", steps_done_},
                 {"examples", std::min((before + 1) * stage.batch, stage.examples)},
                 {"skipped_in_a_row", skipped_in_a_row_},
                 {"identity", Json::parse(job_.identity)}};
  lambent::save_checkpoint(folder, store_, engine_.updater(), run.dump());
  if (folder_ && skipped_in_a_row_ == 0) folder_->prune(options().keep);
  steps_saved_ = steps_done_;
  saved_at_ = Clock::now();
  return {steps_done_, folder};
}

void Trainer::save_model() {
  const Path model = Path(options().out) / "model";
  std::optional<PartialFolder> partial;
  if (folder_) {
    folder_->sync_metrics();
    partial.emplace(model);
  }
  learner_.save(PartialFolder::path_for(model));
  if (partial) partial->publish();
  world().barrier();
  complete_ = true;
}

}  // namespace lambent
