#pragma once

#include "lambent/train/source.h"

namespace lambent {

/// Some of a source's examples. No list of them is ever made, so a corpus of any size is split and
/// shuffled as a whole.
class Dataset {
 public:
  explicit Dataset(Source source);

  int64_t size() const { return part_.size() * source_.parts; }
  const Source& source() const { return source_; }
  /// The mean length of a sample.
  int64_t typical_length() const;

  /// Moves `count` examples of the last stage, from all over the files, to a dataset of their own.
  /// Which ones does not depend on a run's seed, so that runs can be compared.
  Dataset hold_out(int64_t count);

  /// Examples are numbered through the epochs, each of which has its own order and its own masks.
  nn::Example for_training(int64_t example, Key seed) const;
  /// The masks are the same in every run.
  nn::Example for_evaluation(int64_t index) const;

 private:
  int64_t in_source(int64_t index) const;

  Source source_;
  Range part_;
  bool split_ = false;
};

}  // namespace lambent
