#include "lambent/train/job.h"

#include "lambent/base/json.h"
#include "lambent/base/run_folder.h"
#include "lambent/io/model_folder.h"
#include "lambent/models/pretrained.h"
#include "lambent/train/recipe.h"

namespace lambent {
namespace {

std::string identity_of(const TrainJob& job) {
  Json identity = Json::parse(fixed_options_json(job.options));
  identity["model"]["config"] = Json::parse(models::read_config(job.inputs.model).json);
  identity["model"]["config"].erase("transformers_version");
  if (!job.options.from_scratch)
    identity["model"]["weights"] = std::to_string(io::weights_fingerprint(job.inputs.model));
  identity["data"] = std::to_string(job.training.fingerprint());
  identity["eval_data"] =
      job.inputs.eval_data.empty() ? Json() : Json(std::to_string(job.held_out.fingerprint()));
  return identity.dump(1);
}

}  // namespace

TrainJob TrainJob::plan(TrainOptions options, const Inputs& given, std::optional<int64_t> ranks) {
  check_options(options);
  RunFolder::check(options);
  const Inputs inputs = given.completed(options.model, options.data, options.eval_data);
  models::DecoderConfig config = config_for(inputs.model, options.context, options.yarn);
  const Layout layout = layout_for(options.layout, config, ranks);
  if (options.dropout) config.set_dropout(*options.dropout);
  options.from_scratch = options.from_scratch || !models::is_pretrained(inputs.model);

  std::vector<Path> all_files = inputs.data;
  all_files.insert(all_files.end(), inputs.eval_data.begin(), inputs.eval_data.end());
  const int64_t context = context_for(options.context, all_files, config);
  options.context = context;
  options.micro_batch =
      std::min(options.batch, options.micro_batch.value_or(default_micro_batch(context, layout)));
  Dataset training({inputs.data, config.vocabulary, context});
  Dataset held_out = inputs.eval_data.empty()
                         ? training.hold_out(held_out_count(options, training.size()))
                         : Dataset({inputs.eval_data, config.vocabulary, context});
  fill_recipe(options, training.size(), held_out.size());
  TrainJob job{std::move(options), inputs, std::move(config), layout, std::move(training),
               std::move(held_out)};
  job.identity = identity_of(job);
  return job;
}

}  // namespace lambent
