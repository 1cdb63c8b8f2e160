#pragma once

#include "lambent/engine/engine.h"
#include "lambent/io/token_files.h"

namespace lambent {

/// Some of the sequences of a set of token files. No list of them is ever made, so a corpus of any
/// size is split and shuffled as a whole.
class Dataset {
 public:
  explicit Dataset(io::TokenFiles files);

  int64_t size() const { return part_.size(); }
  uint64_t fingerprint() const { return files_.fingerprint(); }
  io::Sequence operator[](int64_t index) const;

  /// Moves `count` sequences, from all over the files, to a dataset of their own. Which ones does
  /// not depend on a run's seed, so that runs can be compared.
  Dataset hold_out(int64_t count);

  /// Examples are numbered through the epochs, each of which has its own order. The store tells
  /// the device and this rank's part.
  MicroBatches training_batches(Range examples, Key seed, int64_t micro_batch,
                                const Store& store) const;
  MicroBatches evaluation_batches(int64_t micro_batch, const Store& store) const;

 private:
  MicroBatches batches(Range examples, std::optional<Key> seed, int64_t micro_batch,
                       const Store& store) const;

  io::TokenFiles files_;
  Range part_;
  bool split_ = false;
};

}  // namespace lambent
