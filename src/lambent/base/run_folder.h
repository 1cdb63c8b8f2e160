#pragma once

#include "lambent/base/options.h"
#include "lambent/base/system.h"

namespace lambent {

/// The folder that a training run writes, locked for as long as this object lives.
class RunFolder {
 public:
  /// Throws if a run with these options could overwrite something in its --out.
  static void check(const TrainOptions& options);

  /// Creates the folder and records the options, in a file that --config accepts.
  explicit RunFolder(const TrainOptions& resolved);

  const Path& path() const { return path_; }
  void append_metrics(const std::string& line);

 private:
  Path path_;
  OutputFile lock_;
  std::optional<OutputFile> metrics_;
};

}  // namespace lambent
