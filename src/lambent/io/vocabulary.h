#pragma once

#include <optional>
#include <set>

#include "lambent/base/system.h"

namespace lambent::io {

/// What training needs to know of a tokenizer.
struct Vocabulary {
  int64_t size = 0;
  std::optional<int64_t> start, end;  ///< [CLS] and [SEP], or their like
  std::optional<int64_t> padding, mask;
  std::set<int64_t> special;  ///< those and all others that are not text
};

/// From the folder's tokenizer.json or vocab.txt, if it has one.
std::optional<Vocabulary> read_vocabulary(const Path& folder);

}  // namespace lambent::io
