#pragma once

// From a job's options to what it runs on.

#include "lambent/base/system.h"
#include "lambent/models/transformer_config.h"

namespace lambent {

/// Local files that stand in for a job's `model` and `data`, once a caller has downloaded the one
/// and tokenised the other. What is left empty is taken from the options, as a path.
struct Inputs {
  Path model;
  Path preprocessor;  ///< the folder whose tokenizer or image processor is saved with the model
  std::vector<Path> data, eval_data;

  Inputs completed(const std::string& model_option, const std::vector<std::string>& data_option,
                   const std::vector<std::string>& eval_option = {}) const;
};

/// The device and the compute type, from --device and --precision.
Store::Options store_options(const std::string& device, const std::string& precision, bool trains);

/// The config, extended if `yarn` says so. Throws if the context is past the model's limit.
models::TransformerConfig config_for(const Path& model, std::optional<int64_t> context, bool yarn,
                                     const char* option = "--context");

/// --context, or else what suits these token files and this model.
int64_t context_for(std::optional<int64_t> context, const std::vector<Path>& files,
                    const models::TransformerConfig& config);

/// Also throws, with the values that would work, if the model cannot be split so. The context
/// balances the stages of a pipeline.
Layout layout_for(const LayoutOptions& options, const models::TransformerConfig& config,
                  std::optional<int64_t> ranks, int64_t context = 1024);

}  // namespace lambent
