#include "lambent/io/model_folder.h"
#include "lambent/models/pretrained.h"
#include "lambent/train/dataset.h"
#include "lambent/train/fitting.h"
#include "lambent/train/objective.h"
#include "lambent/train/tasks.h"

namespace lambent {
namespace {

using models::Objective;

struct StageData {
  Dataset training, held_out;
};

/// The model that the run trains: with its tokenizer's vocabulary, and a head for its data.
Fitted model_for(TrainJob& job) {
  TrainOptions& o = job.options;
  const Inputs& inputs = job.inputs;
  models::TransformerConfig config =
      o.second_context ? config_for(inputs.model, o.second_context, o.yarn, "--second-context")
                       : config_for(inputs.model, o.context, o.yarn);
  require(!o.new_head || config.objective != Objective::next_token,
          "--new-head is for BERT and ViT.");
  require(!o.augment || config.image, "--augment is for models of images.");
  const HeadUse use = o.new_head || o.from_scratch ? HeadUse::replaced : HeadUse::trained;
  o.from_scratch = o.from_scratch || !models::is_pretrained(inputs.model);

  const auto other = exists(inputs.preprocessor / "config.json") && o.tokenizer.empty()
                         ? std::nullopt
                         : io::read_vocabulary(inputs.preprocessor);
  if (other && o.from_scratch) config = models::with_vocabulary(config, *other);
  require(!other || other->size <= config.vocabulary, "--tokenizer has ", other ? other->size : 0,
          " tokens, but the model's weights are for ", config.vocabulary, "; add --from-scratch.");
  Fitted fitted = inputs.data.empty() ? Fitted{config, !config.has_head}
                                      : fit_to_data(config, inputs.data, o.reading.task, use);
  require(fitted.config.outputs() > 0,
          "the model's config.json must list its classes in id2label.");
  if (o.dropout) fitted.config.set_dropout(*o.dropout);
  return fitted;
}

/// Also starts the job's stages.
std::vector<StageData> open_data(TrainJob& job, const models::TransformerConfig& config) {
  TrainOptions& o = job.options;
  const Inputs& inputs = job.inputs;
  std::vector<Path> all_files = inputs.data;
  all_files.insert(all_files.end(), inputs.eval_data.begin(), inputs.eval_data.end());
  o.context = context_for(o.context, all_files, config);
  std::vector<int64_t> contexts{*o.context};
  if (o.second_context) {
    require(*o.second_context > *o.context && !config.image,
            "--second-context must be longer than --context, which is ", *o.context,
            ", and is for text.");
    contexts.insert(contexts.begin(), *o.second_context);
  }

  std::vector<StageData> stages;
  int64_t held_out = 0;
  for (const int64_t context : contexts) {  // the last stage first: it settles what is held out
    const SourceOptions reading{context, contexts[0], inputs.preprocessor, o.mask_rate, o.augment};
    Dataset training(open_source(inputs.data, config, reading));
    const int64_t typical = inputs.data.empty() ? context : training.typical_length();
    // A classifier has one label in a sequence, so it needs more of them for a steady score.
    if (stages.empty())
      held_out = held_out_count(o, training.size(),
                                config.objective == Objective::classify ? 32 : context);
    const Dataset held = inputs.eval_data.empty()
                             ? training.hold_out(held_out)
                             : Dataset(open_source(inputs.eval_data, config, reading));
    const int64_t longest =
        inputs.data.empty() ? context : std::max(training.source().longest, held.source().longest);
    job.stages.insert(job.stages.begin(),
                      {context, training.size(), held.size(), typical, longest});
    stages.insert(stages.begin(), {training, held});
  }
  return stages;
}

std::vector<std::string> remarks_on(const TrainJob& job, const Fitted& model,
                                    const StageData& data) {
  const models::TransformerConfig& config = model.config;
  std::vector<std::string> remarks;
  const char* head = model.new_head && !job.options.from_scratch ? ", with a new head" : "";
  if (config.objective == Objective::classify)
    remarks.push_back(concat("classifying into ", config.classes.size(), " classes", head));
  if (config.objective == Objective::masked_token)
    remarks.push_back(concat("predicting masked tokens", head));
  const int64_t too_long = data.training.source().too_long +
                           (job.inputs.eval_data.empty() ? 0 : data.held_out.source().too_long);
  if (too_long > 0) {
    remarks.push_back(concat(too_long, too_long == 1 ? " example is" : " examples are",
                             " longer than --context ", job.stages[0].context,
                             ", and will be cut to it"));
  }
  return remarks;
}

Learner make_learner(Store& store, const Fitted& fitted, const std::vector<StageData>& data,
                     const TrainOptions& o, const Path& preprocessor) {
  const auto model = std::make_shared<models::Transformer>(store, fitted.config);
  const auto stages = std::make_shared<std::vector<StageData>>(data);
  const bool recompute = o.recompute;
  const auto head_key = fitted.new_head ? std::optional(Key(o.seed).at("weights")) : std::nullopt;
  Learner learner;
  learner.training = [=, &store](size_t stage, const Reading& reading) {
    const auto example = [=](int64_t i) {
      return (*stages)[stage].training.for_training(i, *reading.seed);
    };
    return micro_batches(store, *model, reading, example, recompute);
  };
  learner.evaluation = [=, &store](size_t stage, const Reading& reading) {
    return micro_batches(store, *model, reading,
                         [=](int64_t i) { return (*stages)[stage].held_out.for_evaluation(i); });
  };
  learner.given = [=, &store](std::span<const nn::Example> examples, const Reading& reading) {
    check_examples(examples, model->config());
    const auto example = [=](int64_t i) { return examples[i]; };
    return micro_batches(store, *model, reading, example, recompute);
  };
  learner.load = [=, &store](const Path& folder) {
    models::load_pretrained(store, model->config(), folder, head_key);
  };
  learner.reload = [=, &store](const Path& folder) {
    models::load_pretrained(store, model->config(), folder);
  };
  learner.save = [=, &store](const Path& folder) {
    if (store.mesh().world.rank() == 0) io::copy_preprocessor(preprocessor, folder);
    models::save_pretrained(store, model->config(), folder);
  };
  return learner;
}

}  // namespace

Json plan_transformer(TrainJob& job, std::optional<int64_t> ranks) {
  const Inputs& inputs = job.inputs;
  const Fitted fitted = model_for(job);
  const std::vector<StageData> data = open_data(job, fitted.config);
  job.config = fitted.config;
  // From scratch, a post-norm model collapses at the rates that suit the others.
  const bool delicate = job.options.from_scratch && !fitted.config.pre_norm;
  if (!job.options.lr) job.options.lr = default_lr(job.options) / (delicate ? 4 : 1);
  fill_recipe(job.options, job.stages);
  if (job.options.choose_layout == "auto") choose_layout(job, ranks);
  job.layout = layout_for(job.options.layout, fitted.config, ranks, job.stages[0].typical);
  job.remarks = remarks_on(job, fitted, data[0]);
  job.make_learner = [=, options = job.options, folder = inputs.preprocessor](Store& store) {
    return make_learner(store, fitted, data, options, folder);
  };

  Json model{{"config", Json::parse(models::read_config(inputs.model).json)},
             {"classes", fitted.config.classes}};
  model["config"].erase("transformers_version");
  if (!job.options.from_scratch)
    model["weights"] = std::to_string(io::weights_fingerprint(inputs.model));
  const auto fingerprint = [](const Dataset& some) {
    return Json(std::to_string(some.source().fingerprint));
  };
  return {{"model", model},
          {"data", fingerprint(data[0].training)},
          {"eval_data", inputs.eval_data.empty() ? Json() : fingerprint(data[0].held_out)}};
}

}  // namespace lambent
