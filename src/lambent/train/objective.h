#pragma once

// What a model is to learn from some data.

#include <span>

#include "lambent/train/source.h"

namespace lambent {

struct Fitted {
  models::TransformerConfig config;
  bool new_head = false;  ///< the stored one does not serve
};

enum class HeadUse : uint8_t { scored, trained, replaced };

/// The model with the head that --task and these files call for. A classifier keeps its classes
/// unless its head is replaced.
Fitted fit_to_data(const models::TransformerConfig& stored, const std::vector<Path>& files,
                   const std::string& task, HeadUse use);

Source open_source(const std::vector<Path>& files, const models::TransformerConfig& config,
                   const SourceOptions& options);

/// Throws, naming the example, if the model cannot take one of a caller's own.
void check_examples(std::span<const nn::Example> examples, const models::TransformerConfig& config);

}  // namespace lambent
