#pragma once

#include "lambent/engine/engine.h"
#include "lambent/io/token_files.h"
#include "lambent/models/decoder.h"

namespace lambent {

/// This rank's examples in each micro-batch of a step.
class Deal {
 public:
  Deal(Range examples, int64_t micro_batch, const Mesh& mesh);

  int64_t count() const { return count_; }
  Range operator[](int64_t index) const;

 private:
  Range examples_;
  int64_t parts_, part_, count_;
};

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

  struct Reading {
    Range examples;
    /// With it, examples are numbered through the epochs, each in its own order, and dropout is on.
    std::optional<Key> seed;
    int64_t micro_batch = 1;
    bool recompute = false;
  };

  /// Next-token prediction on this rank's part. It refers to all three objects.
  MicroBatches micro_batches(const Store& store, const models::Decoder& model,
                             const Reading& reading) const;

 private:
  io::TokenFiles files_;
  Range part_;
  bool split_ = false;
};

}  // namespace lambent
