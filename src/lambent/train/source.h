#pragma once

#include <functional>

#include "lambent/base/system.h"
#include "lambent/models/transformer_config.h"
#include "lambent/nn/batch.h"

namespace lambent {

/// The examples in some files, for one objective.
struct Source {
  int64_t size = 0;
  /// Consecutive examples that were cut from one of a later stage, and so are held out together.
  int64_t parts = 1;
  int64_t longest = 0;
  int64_t too_long = 0;  ///< examples that lose their end to the context
  uint64_t fingerprint = 0;
  /// `key` draws the masks, and in `training` also the shift of an image.
  std::function<nn::Example(int64_t index, Key key, bool training)> read;
};

struct SourceOptions {
  int64_t context = 0;
  int64_t later_context = 0;  ///< of a second stage, or 0
  Path preprocessor;          ///< the folder of the tokenizer or the image processor
  double mask_rate = 0.15;
  bool augment = false;
};

/// The files are .npy token ids, as io::TokenFiles describes them, with labels for a classifier.
Source text_source(const std::vector<Path>& files, const models::TransformerConfig& config,
                   const SourceOptions& options);

/// The files are .npy arrays of [images, height, width, channels] from 0 to 255, with labels.
Source image_source(const std::vector<Path>& files, const models::TransformerConfig& config,
                    const SourceOptions& options);

}  // namespace lambent
