#pragma once

#include <optional>
#include <vector>

#include "lambent/base/arithmetic.h"
#include "lambent/io/npy.h"

namespace lambent::io {

struct Sequence {
  std::vector<int64_t> tokens;
  std::vector<int64_t> documents;  ///< where each starts; the first at 0
  /// For each token, or empty: its type, and whether it is part of an answer.
  std::vector<int64_t> types, answers;
  bool whole = false;  ///< it was not cut from a stream
};

struct Cutting {
  int64_t context = 0;
  int64_t margin = 0;       ///< tokens that a piece of a stream leaves free
  bool one_by_one = false;  ///< each document is a sequence
};

/// Token ids in .npy files, seen as numbered sequences. A 2-D file has one in each row. A 1-D file
/// is cut into sequences of the context, the last perhaps shorter. Beside NAME.npy may lie
///   NAME.ends.npy      where the documents end
///   NAME.types.npy     each token's type
///   NAME.answers.npy   1 for each token of an answer. Documents are then packed without a cut.
/// A document that is not to be cut, and is past the context, is a sequence of its own.
class TokenFiles {
 public:
  TokenFiles(const std::vector<Path>& paths, int64_t vocabulary, const Cutting& cutting);

  /// The longest row among 2-D files, if there are any.
  static std::optional<int64_t> longest_row(const std::vector<Path>& paths);

  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  /// The sequences of the file with this number.
  Range of_file(size_t file) const { return {file > 0 ? ends_[file - 1] : 0, ends_[file]}; }
  int64_t longest() const { return longest_; }
  /// How many sequences are past the context.
  int64_t too_long() const { return too_long_; }
  /// Whether all are cut from streams.
  bool streams() const;
  /// A checksum of the sizes, the first 268 million ids and a sample of the rest.
  uint64_t fingerprint() const { return fingerprint_; }
  Sequence operator[](int64_t index) const;

 private:
  struct File {
    IntegerArray ids;
    std::optional<IntegerArray> document_ends, types, answers;
    int64_t length = 0;         // of a sequence, unless there are cuts
    std::vector<int64_t> cuts;  // where each sequence starts, and the last ends

    bool stream() const { return cuts.empty() && ids.shape().size() == 1; }
  };
  static File open(const Path& path);
  /// Returns the number of sequences.
  int64_t cut(File& file, const Cutting& cutting);
  std::vector<int64_t> read_checked(const IntegerArray& ids, Range range) const;

  std::vector<File> files_;
  std::vector<int64_t> ends_;  // of each file, in sequences
  int64_t vocabulary_;
  int64_t longest_ = 0, too_long_ = 0;
  uint64_t fingerprint_ = 0;
};

}  // namespace lambent::io
