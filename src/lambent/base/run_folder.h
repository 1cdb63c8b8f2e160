#pragma once

#include "lambent/base/options.h"
#include "lambent/base/system.h"

namespace lambent {

/// The folder that a training run writes, locked for as long as this object lives.
///
/// A run's identity is a JSON object of all that shapes its result, by the option's name.
class RunFolder {
 public:
  /// Throws if a run with these options could overwrite something in its --out.
  static void check(const TrainOptions& options);
  static bool holds_a_run(const Path& out);
  /// Throws, naming what differs, unless `stored` is the same identity. `where` names the folder.
  static void check_identity(const std::string& identity, const std::string& stored,
                             const Path& where);
  static Path checkpoint(const Path& out, int64_t step);

  /// Creates the folder, or with --resume opens the same run's.
  RunFolder(const TrainOptions& resolved, const std::string& identity);

  bool complete() const;
  /// The steps that have a checkpoint, ascending.
  std::vector<int64_t> checkpoints() const;
  /// Deletes all but the latest `keep`.
  void prune(int64_t keep) const;

  /// Records the options, in a file that --config accepts, and cuts the metrics back to the
  /// training line of `step`.
  void continue_from(int64_t step, const TrainOptions& resolved);
  void append_metrics(const std::string& line);
  void sync_metrics();

 private:
  Path path_;
  OutputFile lock_;
  std::optional<OutputFile> metrics_;
};

}  // namespace lambent
