#include "lambent/train/objective.h"

#include <algorithm>

#include "lambent/base/json.h"
#include "lambent/train/classes.h"

namespace lambent {

using models::Objective;

Fitted fit_to_data(const models::TransformerConfig& stored, const std::vector<Path>& files,
                   const std::string& task, HeadUse use) {
  const bool trains = use != HeadUse::scored;
  if (stored.objective == Objective::next_token) {
    require(task != "classify", "--task classify is for BERT and ViT, not ",
            stored.names.architecture, ".");
    return {stored};
  }
  require(!stored.image || task != "language", "--task language is not for a model of images.");
  const bool was_classifier = stored.objective == Objective::classify;
  const bool classifies =
      task == "auto" ? was_classifier || std::ranges::any_of(files, io::LabelFile::lies_beside)
                     : task == "classify";
  const bool new_head =
      use == HeadUse::replaced || !stored.has_head || classifies != was_classifier;
  if (!classifies) return {models::with_classes(stored, {}), new_head};

  std::vector<io::LabelFile> labels;
  for (const Path& file : files) labels.emplace_back(file);
  const Classes classes = new_head ? classes_in(labels) : named_after(stored.classes, labels);
  if (classes != stored.classes) refuse_near_twins(labels);
  if (trains && !new_head) refuse_stray_numbers(classes, labels);
  require(classes.size() > 1, "a classifier needs two classes or more, but the data has only ",
          excerpt(classes), ".");
  return {models::with_classes(stored, classes), new_head};
}

Source open_source(const std::vector<Path>& files, const models::TransformerConfig& config,
                   const SourceOptions& options) {
  return (config.image ? image_source : text_source)(files, config, options);
}

void check_examples(std::span<const nn::Example> examples,
                    const models::TransformerConfig& config) {
  const auto within = [](const std::vector<int64_t>& values, int64_t limit, int64_t also = 0) {
    return std::ranges::all_of(values,
                               [=](int64_t x) { return x == also || (x >= 0 && x < limit); });
  };
  require(!examples.empty(), "a step needs at least one example.");
  for (size_t i = 0; i < examples.size(); ++i) {
    const nn::Example& e = examples[i];
    const int64_t length = std::ssize(e.labels);
    const auto need = [&](bool holds, const auto&... rule) {
      require(holds, "example ", i, " must have ", rule..., ".");
    };
    need(length > 0 && length <= config.context, "1 to ", config.context, " labels, not ", length);
    need(within(e.labels, config.outputs(), nn::kNoLabel), "labels below ", config.outputs(),
         ", or kNoLabel");
    need(!e.documents.empty() && e.documents[0] == 0 && std::ranges::is_sorted(e.documents) &&
             e.documents.back() < length,
         "document starts that ascend from 0");
    if (config.image) {
      const std::vector shape{config.context, config.image->patch_values()};
      need(length == config.context && e.tokens.empty() && e.patches.defined() &&
               e.patches.sizes() == shape,
           "patches of ", at::IntArrayRef(shape), ", a label for each and no tokens");
      continue;
    }
    need(std::ssize(e.tokens) == length && within(e.tokens, config.vocabulary), "a token id below ",
         config.vocabulary, " for each label");
    need(e.types.empty() || (std::ssize(e.types) == length && within(e.types, config.token_types)),
         "no types, or one below ", config.token_types, " for each token");
  }
}

}  // namespace lambent
