#include "lambent/base/run_folder.h"

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <thread>

#include "lambent/base/json.h"

namespace lambent {
namespace {

constexpr const char* kIdentity = "run.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr std::string_view kStepPrefix = "step-";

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
    if (!value.is_null() && name != "resume") text += concat(name, " = ", value.dump(), "\n");
  }
  return text;
}

/// The bytes of whole lines up to the training line of `step`.
size_t metrics_through(std::string_view text, int64_t step) {
  size_t kept = 0;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n', kept)) {
    const Json line =
        Json::parse(text.substr(kept, end - kept), nullptr, /*allow_exceptions=*/false);
    if (!line.is_object() || line.value("step", Json()) > step - (line.contains("loss") ? 0 : 1))
      break;
    kept = end + 1;
  }
  return kept;
}

}  // namespace

bool RunFolder::holds_a_run(const Path& out) { return exists(out / kIdentity); }

void RunFolder::check(const TrainOptions& options) {
  const Path out = options.out;
  require(!exists(out) || is_directory(out), "--out ", options.out, " is a file; name a folder.");
  if (options.resume && holds_a_run(out)) return;
  for (const char* name : {kIdentity, "options.toml", kMetrics, "model", "checkpoints",
                           "tensorboard", "training.png"}) {
    require(!exists(symlink_status(out / name)), "--out ", options.out,
            " holds another run (it has ", name, "); name a new folder",
            holds_a_run(out) ? ", or add --resume." : ".");
  }
}

void RunFolder::check_identity(const std::string& identity, const std::string& stored,
                               const Path& where) {
  const Json now = Json::parse(identity);
  const Json then = parse_json_object(stored, where.string());
  const auto refuse = [&](const auto&... what) {
    fail("--resume: ", what..., "; restore it, or name a new --out.");
  };
  for (const char* input : {"model", "data", "eval_data"}) {
    if (now[input] != then.value(input, Json()))
      refuse(flag(input), " is not what the run in ", where.string(), " started with");
  }
  for (const auto& [name, value] : now.items()) {
    const auto shown = [](const Json& x) { return x.is_null() ? "not given" : excerpt(x); };
    const Json before = then.value(name, Json());
    if (value != before)
      refuse(flag(name), " is ", shown(value), ", but in ", where.string(), " it was ",
             shown(before));
  }
}

Path RunFolder::checkpoint(const Path& out, int64_t step) {
  return out / "checkpoints" / concat(kStepPrefix, std::setfill('0'), std::setw(8), step);
}

RunFolder::RunFolder(const TrainOptions& resolved, const std::string& identity)
    : path_(created(resolved.out)), lock_(path_ / ".lock", OutputFile::Mode::append) {
  for (int tries = 0; !lock_.try_lock(); ++tries) {  // a killed run takes a moment to let go
    require(tries < 30, "--out ", resolved.out, " is in use by another run.");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  check(resolved);
  if (holds_a_run(path_)) {
    check_identity(identity, std::string(MappedFile(path_ / kIdentity).text()), path_);
    for (const Path& parent : {path_, path_ / "checkpoints"}) PartialFolder::clear_away_all(parent);
  } else {
    replace_file(path_ / kIdentity, identity);
  }
}

bool RunFolder::complete() const { return exists(path_ / "model"); }

std::vector<int64_t> RunFolder::checkpoints() const {
  std::vector<int64_t> steps;
  if (!exists(path_ / "checkpoints")) return steps;
  for (const auto& entry : std::filesystem::directory_iterator(path_ / "checkpoints")) {
    const std::string name = entry.path().filename().string();
    int64_t step = 0;
    if (name.starts_with(kStepPrefix))
      std::from_chars(&name[kStepPrefix.size()], &name[name.size()], step);
    if (step > 0 && checkpoint(path_, step).filename() == name) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

void RunFolder::prune(int64_t keep) const {
  const std::vector<int64_t> steps = checkpoints();
  for (int64_t i = 0; i < std::ssize(steps) - keep; ++i)
    PartialFolder::discard(checkpoint(path_, steps[i]));
}

void RunFolder::continue_from(int64_t step, const TrainOptions& resolved) {
  replace_file(path_ / "options.toml", as_toml(resolved));
  metrics_.emplace(path_ / kMetrics, OutputFile::Mode::append);
  const size_t kept = metrics_through(MappedFile(path_ / kMetrics).text(), step);
  resize_file(path_ / kMetrics, kept);
}

void RunFolder::append_metrics(const std::string& line) { metrics_->write(line + "\n"); }

void RunFolder::sync_metrics() { metrics_->sync(); }

}  // namespace lambent
