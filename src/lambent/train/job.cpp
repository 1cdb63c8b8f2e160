#include "lambent/train/job.h"

#include "lambent/base/presets.h"
#include "lambent/base/run_folder.h"
#include "lambent/train/tasks.h"

namespace lambent {

TrainJob TrainJob::plan(const TrainOptions& options, const Inputs& given,
                        std::optional<int64_t> ranks) {
  check_options(options);
  RunFolder::check(options);
  TrainJob job{options, given.completed(options.model, options.data, options.eval_data)};
  if (job.inputs.preprocessor == job.inputs.model && !options.tokenizer.empty()) {
    job.inputs.preprocessor = options.tokenizer;
    require(exists(job.inputs.preprocessor / "tokenizer.json"), "--tokenizer ", options.tokenizer,
            " is not a folder with tokenizer.json.");
  }
  if (options.data[0] == kOwnBatches) {
    require(options.steps && !options.second_context,
            "a run on the caller's own batches needs --steps, and has one stage.");
    job.inputs.data.clear();
  }
  Json identity =
      options.model == kShapes ? plan_shapes_model(job, ranks) : plan_transformer(job, ranks);
  identity.update(Json::parse(fixed_options_json(job.options)));
  job.identity = identity.dump(1);
  return job;
}

}  // namespace lambent
