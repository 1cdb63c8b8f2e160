#pragma once

// From the labels in data to a classifier's classes.

#include "lambent/io/label_file.h"

namespace lambent {

using Classes = std::vector<std::string>;

/// The data's own classes: by number where it counts them, or else by name.
Classes classes_in(const std::vector<io::LabelFile>& files);

/// Throws if two names fold to the same, which would split one class in two. Names that the data
/// numbers may.
void refuse_near_twins(const std::vector<io::LabelFile>& files);

/// The model's classes. If they have no names, and the data names as many, they take those.
Classes named_after(const Classes& classes, const std::vector<io::LabelFile>& files);

/// Throws if the data has only numbers, for fewer than half of a model's named classes. Such as
/// the digits 0 to 9 are unlikely to mean ImageNet's first ten.
void refuse_stray_numbers(const Classes& classes, const std::vector<io::LabelFile>& files);

/// The class of each example in some files.
class ClassLabels {
 public:
  /// Appends the labels of a file of `count` examples, and returns their fingerprint. Throws,
  /// naming where it stands, for a label that matches none of the classes.
  uint64_t add(const Path& examples, int64_t count, const Classes& classes);

  /// The number of an example's file, and its own there.
  std::pair<size_t, int64_t> place_of(int64_t example) const;
  int64_t operator[](int64_t example) const;

 private:
  std::vector<io::LabelFile> files_;
  std::vector<std::map<int64_t, int64_t>> matches_;  // for each file, from value to class
  std::vector<int64_t> starts_{0};
};

}  // namespace lambent
