#include "lambent/base/run_folder.h"

#include "lambent/base/json.h"

namespace lambent {
namespace {

Path created(const Path& folder) {
  std::error_code error;
  create_directories(folder, error);
  require(!error, "cannot create ", folder.string(), ": ", error.message(), ".");
  return folder;
}

/// JSON's strings, numbers and lists are TOML too.
std::string as_toml(const TrainOptions& options) {
  const auto values = OrderedJson::parse(options_json(options));
  std::string text;
  for (const auto& [name, value] : values.items()) {
    if (!value.is_null()) text += concat(name, " = ", value.dump(), "\n");
  }
  return text;
}

}  // namespace

void RunFolder::check(const TrainOptions& options) {
  const Path out = options.out;
  require(!exists(out) || is_directory(out), "--out ", options.out, " is a file; name a folder.");
  for (const char* name :
       {"options.toml", "metrics.jsonl", "model", "checkpoints", "training.png"}) {
    require(!exists(symlink_status(out / name)), "--out ", options.out,
            " holds another run (it has ", name, "); name a new folder.");
  }
}

RunFolder::RunFolder(const TrainOptions& resolved)
    : path_(created(resolved.out)), lock_(path_ / ".lock", OutputFile::Mode::append) {
  require(lock_.try_lock(), "--out ", resolved.out, " is in use by another run.");
  check(resolved);
  write_file(path_ / "options.toml", as_toml(resolved));
  metrics_.emplace(path_ / "metrics.jsonl", OutputFile::Mode::append);
}

void RunFolder::append_metrics(const std::string& line) { metrics_->write(line + "\n"); }

}  // namespace lambent
