#pragma once

// What a Hugging Face folder has besides its config and its weights. These are downloaded with a
// model, and saved with what is trained from it.

#include <array>

namespace lambent {

inline constexpr std::array kPreprocessorFiles{"tokenizer.json",
                                               "tokenizer_config.json",
                                               "tokenizer.model",
                                               "vocab.json",
                                               "vocab.txt",
                                               "merges.txt",
                                               "special_tokens_map.json",
                                               "added_tokens.json",
                                               "chat_template.jinja",
                                               "generation_config.json",
                                               "preprocessor_config.json"};

/// Its NAME.jinja are further chat templates, such as the one for conversations with tools.
constexpr const char* kTemplateFolder = "additional_chat_templates";

}  // namespace lambent
