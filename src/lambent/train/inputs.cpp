#include "lambent/train/inputs.h"

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/io/token_files.h"
#include "lambent/models/pretrained.h"
#include "lambent/models/stages.h"
#include "lambent/plan/planner.h"
#include "lambent/tensor/device.h"

namespace lambent {

Inputs Inputs::completed(const std::string& model_option,
                         const std::vector<std::string>& data_option,
                         const std::vector<std::string>& eval_option) const {
  Inputs all = *this;
  if (model.empty()) all.model = model_option;
  if (preprocessor.empty()) all.preprocessor = all.model;
  if (data.empty()) all.data.assign(data_option.begin(), data_option.end());
  if (eval_data.empty()) all.eval_data.assign(eval_option.begin(), eval_option.end());
  return all;
}

Store::Options store_options(const std::string& device, const std::string& precision, bool trains) {
  const at::Device chosen = device_for(device);
  return {chosen, compute_type_for(precision, has_bf16_arithmetic(chosen)), trains};
}

models::TransformerConfig config_for(const Path& model, std::optional<int64_t> context, bool yarn,
                                     const char* option) {
  models::TransformerConfig config = models::read_config(model);
  const bool longer = context.value_or(0) > config.context;
  require(longer || !yarn, "--yarn needs a --context past the model's limit of ", config.context,
          ".");
  if (yarn) return models::extended_with_yarn(config, *context);
  require(!longer, option, " ", context.value_or(0), " is past the model's limit of ",
          config.context, "; use that or less", config.rotary ? ", or add --yarn." : ".");
  return config;
}

int64_t context_for(std::optional<int64_t> context, const std::vector<Path>& files,
                    const models::TransformerConfig& config) {
  constexpr int64_t kUsualContext = 1024;
  if (config.image) {
    require(context.value_or(config.context) == config.context, "this model sees an image as ",
            config.context, " tokens; leave --context out.");
    return config.context;
  }
  if (context) return *context;
  const auto rows = io::TokenFiles::longest_row(files);
  require(rows.value_or(0) <= config.context, "the data has rows of ", rows.value_or(0),
          " tokens, past the model's limit of ", config.context,
          "; save shorter rows, or 1-D ids.");
  return std::max<int64_t>(rows.value_or(std::min(config.context, kUsualContext)), 2);
}

Layout layout_for(const LayoutOptions& options, const models::TransformerConfig& config,
                  std::optional<int64_t> ranks, int64_t context) {
  Layout layout = layout_for(options, ranks);
  const std::vector<int64_t> fitting = plan::possible_columns(config);
  require(std::ranges::count(fitting, layout.columns) > 0, "--tensor ", options.tensor, " splits ",
          config.heads % layout.columns != 0 ? concat("the ", config.heads, " attention heads")
                                             : "a size that is too small",
          " over ", layout.columns, " columns; use ", alternatives(fitting), " columns.");
  ulysses_degree(layout.sequence_mode, layout.sequence, config.heads / layout.columns, 1);
  require(layout.pipeline <= config.layers + 1, "--pipeline ", layout.pipeline,
          " is more stages than the ", config.layers, " blocks and the head; use ",
          config.layers + 1, " or fewer.");
  layout.first_blocks = models::first_blocks(config, layout.pipeline, context);
  return layout;
}

}  // namespace lambent
