#pragma once

#include <optional>

#include "lambent/base/arithmetic.h"
#include "lambent/io/npy.h"

namespace lambent::io {

struct Sequence {
  std::vector<int64_t> tokens;
  std::vector<int64_t> documents;  ///< where each starts; the first at 0
};

/// Token ids in .npy files, seen as numbered sequences. A 2-D file has one in each row. A 1-D file
/// is cut into sequences of `context` tokens, the last perhaps shorter; if NAME.ends.npy lies
/// beside NAME.npy, it lists where the documents end.
class TokenFiles {
 public:
  TokenFiles(const std::vector<Path>& paths, int64_t vocabulary, int64_t context);

  /// The longest row among 2-D files, if there are any.
  static std::optional<int64_t> longest_row(const std::vector<Path>& paths);

  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  /// A checksum of the sizes, the first 268 million ids and a sample of the rest.
  uint64_t fingerprint() const { return fingerprint_; }
  Sequence operator[](int64_t index) const;

 private:
  struct File {
    IntegerArray ids;
    std::optional<IntegerArray> document_ends;
    int64_t length;  // of a sequence
  };

  std::vector<int64_t> read_checked(const IntegerArray& ids, Range range) const;

  std::vector<File> files_;
  std::vector<int64_t> ends_;  // of each file, in sequences
  int64_t vocabulary_;
  uint64_t fingerprint_ = 0;
};

}  // namespace lambent::io
