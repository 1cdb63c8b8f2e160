#pragma once

#include <map>
#include <optional>
#include <string>

#include "lambent/io/npy.h"

namespace lambent::io {

/// A class as the data gives it.
struct Label {
  std::string name;
  std::optional<int64_t> number;  ///< where the data counts its classes
  std::string where;              ///< it first stands, for messages
  std::string folded;             ///< the name without what may be a slip, such as its case
};

/// The labels of the examples in NAME.npy. NAME.labels.npy has a value for each. That is the
/// class's number, or its place in the list of NAME.classes.json if there is one.
class LabelFile {
 public:
  static bool lies_beside(const Path& examples);

  explicit LabelFile(const Path& examples);

  int64_t size() const { return values_.size(); }
  /// By value.
  const std::map<int64_t, Label>& labels() const { return labels_; }
  int64_t operator[](int64_t example) const { return values_[example]; }
  uint64_t fingerprint() const { return fingerprint_; }

 private:
  IntegerArray values_;
  std::map<int64_t, Label> labels_;
  uint64_t fingerprint_ = 0;
};

}  // namespace lambent::io
