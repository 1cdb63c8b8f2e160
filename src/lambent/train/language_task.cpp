#include "lambent/io/model_folder.h"
#include "lambent/models/pretrained.h"
#include "lambent/train/dataset.h"
#include "lambent/train/recipe.h"
#include "lambent/train/tasks.h"

namespace lambent {

Json plan_language_model(TrainJob& job, std::optional<int64_t> ranks) {
  TrainOptions& options = job.options;
  const Inputs& inputs = job.inputs;
  models::DecoderConfig config = config_for(inputs.model, options.context, options.yarn);
  job.layout = layout_for(options.layout, config, ranks);
  if (options.dropout) config.set_dropout(*options.dropout);
  options.from_scratch = options.from_scratch || !models::is_pretrained(inputs.model);

  std::vector<Path> all_files = inputs.data;
  all_files.insert(all_files.end(), inputs.eval_data.begin(), inputs.eval_data.end());
  const int64_t context = context_for(options.context, all_files, config);
  const int64_t micro_batch = std::min(
      options.batch, options.micro_batch.value_or(default_micro_batch(context, job.layout)));
  options.context = context;
  options.micro_batch = micro_batch;
  Dataset training({inputs.data, config.vocabulary, context});
  const Dataset held_out = inputs.eval_data.empty()
                               ? training.hold_out(held_out_count(options, training.size()))
                               : Dataset({inputs.eval_data, config.vocabulary, context});
  job.sequences = training.size();
  job.held_out = held_out.size();
  fill_recipe(options, job.sequences, job.held_out);

  job.make_learner = [=](Store& store) {
    const auto model = std::make_shared<models::Decoder>(store, config);
    const auto save = [=, &store](const Path& folder) {
      if (store.mesh().world.rank() == 0) io::copy_tokenizer(inputs.tokenizer, folder);
      models::save_pretrained(store, config, folder);
    };
    return Learner{
        [=, &store](Range examples, Key seed) {
          return training.micro_batches(store, *model,
                                        {examples, seed, micro_batch, options.recompute});
        },
        [=, &store] {
          return held_out.micro_batches(
              store, *model, {.examples = {0, held_out.size()}, .micro_batch = micro_batch});
        },
        [=, &store](const Path& folder) { models::load_pretrained(store, config, folder); }, save};
  };

  Json model{{"config", Json::parse(models::read_config(inputs.model).json)}};
  model["config"].erase("transformers_version");
  if (!options.from_scratch)
    model["weights"] = std::to_string(io::weights_fingerprint(inputs.model));
  return {{"model", model},
          {"data", std::to_string(training.fingerprint())},
          {"eval_data",
           inputs.eval_data.empty() ? Json() : Json(std::to_string(held_out.fingerprint()))}};
}

}  // namespace lambent
