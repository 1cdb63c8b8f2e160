#include "lambent/train/trainer.h"

#include <chrono>
#include <cmath>

#include "lambent/base/error.h"
#include "lambent/base/pool.h"
#include "lambent/io/model_folder.h"
#include "lambent/models/pretrained.h"

namespace lambent {
namespace {

constexpr int64_t kMostSkippedInARow = 10;

}  // namespace

Trainer::Job Trainer::resolve(TrainOptions options, const Inputs& given) {
  check_options(options);
  RunFolder::check(options);
  const Inputs inputs = given.completed(options.model, options.data, options.eval_data);
  models::DecoderConfig config = config_for(inputs.model, options.context, options.yarn);
  if (options.dropout) config.set_dropout(*options.dropout);
  options.from_scratch = options.from_scratch || !models::is_pretrained(inputs.model);

  std::vector<Path> all_files = inputs.data;
  all_files.insert(all_files.end(), inputs.eval_data.begin(), inputs.eval_data.end());
  const int64_t context = context_for(options.context, all_files, config);
  options.context = context;
  options.micro_batch =
      std::min(options.batch, options.micro_batch.value_or(default_micro_batch(context)));
  Dataset training({inputs.data, config.vocabulary, context});
  Dataset held_out = inputs.eval_data.empty()
                         ? training.hold_out(held_out_count(options, training.size()))
                         : Dataset({inputs.eval_data, config.vocabulary, context});
  fill_recipe(options, training.size(), held_out.size());
  return {std::move(options), inputs, std::move(config), std::move(training), std::move(held_out)};
}

Trainer::Trainer(const TrainOptions& options, const Inputs& inputs)
    : job_(resolve(options, inputs)),
      schedule_(schedule_for(job_.options, sequences())),
      store_(store_options(options.device, options.precision, /*trains=*/true)),
      model_(store_, job_.config),
      engine_(store_, model_, {rule_for(job_.options), options.clip, options.recompute}) {
  if (job_.options.from_scratch) {
    models::initialise(store_, Key(options.seed).at("weights"));
  } else {
    models::load_pretrained(store_, job_.config, job_.inputs.model);
  }
  job_.options.device = store_.options().device.is_cuda() ? "cuda" : "cpu";
  job_.options.precision = store_.options().dtype == at::kFloat ? "fp32" : "bf16";
  folder_.emplace(job_.options);
}

void Trainer::run(const Observer& observer) {
  const auto tell = [&](const Report& report) {
    if (observer) observer(report);
  };
  if (held_out() > 0 && steps_done_ == 0) tell(evaluate());
  while (steps_done_ < steps()) {
    tell(step());
    const bool due = steps_done_ % options().eval_every.value() == 0 || steps_done_ == steps();
    if (held_out() > 0 && due) tell(evaluate());
  }
  save_model();
}

StepReport Trainer::step() {
  require(steps_done_ < steps(), "the run has taken all its ", steps(), " steps.");
  const auto start = std::chrono::steady_clock::now();
  pool::reset_peak();
  const TrainOptions& o = options();
  const Range examples{steps_done_ * o.batch,
                       std::min((steps_done_ + 1) * o.batch, total_examples(o, sequences()))};
  const double lr = schedule_(steps_done_ + 1);
  const StepResult result =
      engine_.step(job_.training.training_batches(examples, Key(o.seed), o.micro_batch.value(),
                                                  store_.options().device),
                   lr);

  StepReport report{.step = ++steps_done_,
                    .loss = result.score.loss,
                    .grad_norm = result.gradient_norm,
                    .lr = lr,
                    .tokens = result.score.tokens,
                    .peak_bytes = pool::peak_bytes(),
                    .skipped = !std::isfinite(result.gradient_norm)};
  if (optim::adapts(rule_for(o)) && !report.skipped) {
    report.trust_ratios = ratios_by_kind(store_.tensors(), result.trust_ratios);
  }
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  folder_->append_metrics(to_json(report));
  skipped_in_a_row_ = report.skipped ? skipped_in_a_row_ + 1 : 0;
  require(skipped_in_a_row_ < std::min(kMostSkippedInARow, steps()),
          "the run has diverged: the last ", skipped_in_a_row_, " gradients, up to step ",
          steps_done_, ", were not finite; lower --lr.");
  return report;
}

EvalReport Trainer::evaluate() {
  require(held_out() > 0, "the run has no held-out data; give --eval-data.");
  const MicroBatches batches =
      job_.held_out.evaluation_batches(options().micro_batch.value(), store_.options().device);
  const EvalReport report{steps_done_, lambent::evaluate(model_, batches)};
  folder_->append_metrics(to_json(report));
  return report;
}

void Trainer::save_model() const {
  const Path partial = folder_->path() / ".model.partial";
  remove_all(partial);
  create_directory(partial);
  models::save_pretrained(store_, job_.config, partial);
  io::copy_tokenizer(job_.inputs.tokenizer, partial);
  publish(partial, folder_->path() / "model");
}

}  // namespace lambent
