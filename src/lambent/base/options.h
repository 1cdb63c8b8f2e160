#pragma once

// The options of each job. Their defaults stand here, and their help and limits in
// option_tables.h. Flags, TOML keys, Python keywords and the reference page all come from those.
// An optional that is left empty is chosen from the model and the data.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lambent {

constexpr int64_t kMostRanks = 1 << 20;

struct LayoutOptions {
  std::optional<int64_t> ranks;
  std::string tensor = "1";
  int64_t sequence = 1;
  std::string sequence_mode = "auto";
  int64_t pipeline = 1;
  std::string pipeline_schedule = "zero-bubble";
  int64_t zero = 1;
  double timeout = 1800;
};

/// How files become examples.
struct ReadingOptions {
  std::string task = "auto";
  std::string text_field = "text", pair_field, label_field = "label", image_field = "image";
};

/// As the one entry of `data`, for a caller that hands Trainer::step its batches.
constexpr const char* kOwnBatches = "<own batches>";

struct TrainOptions {
  std::string model;
  std::vector<std::string> data;
  std::string out;
  ReadingOptions reading;
  std::string tokenizer;
  bool from_scratch = false;
  bool new_head = false;
  std::string optimizer = "lamb";
  std::optional<double> lr;
  std::optional<double> weight_decay;
  double warmup = 0.1;
  std::string decay = "linear";
  double clip = 1;
  std::optional<double> dropout;
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  int64_t seed = 0;
  int64_t batch = 8;
  std::optional<int64_t> tuned_batch;
  std::optional<int64_t> micro_batch;
  std::optional<int64_t> context;
  bool yarn = false;
  std::optional<int64_t> second_context, second_batch;
  double second_share = 0.1;
  double mask_rate = 0.15;
  bool augment = false;

  std::vector<std::string> eval_data;
  double eval_split = 0.05;
  std::optional<int64_t> eval_every;
  std::string precision = "auto";
  std::string device = "auto";
  bool recompute = false;
  LayoutOptions layout;
  std::string choose_layout = "given";
  std::string offload = "off", offload_folder;
  std::string memory;

  std::optional<int64_t> save_every;
  double save_minutes = 10;
  int64_t keep = 3;
  bool resume = false;
};

struct PrepareOptions {
  std::string model;
  std::vector<std::string> data;
  ReadingOptions reading;
  std::string tokenizer;
};

struct EvalOptions {
  std::string model;
  std::vector<std::string> data;
  ReadingOptions reading;
  std::optional<int64_t> micro_batch;
  std::optional<int64_t> context;
  bool yarn = false;
  std::string precision = "auto";
  std::string device = "auto";
  LayoutOptions layout;
};

struct PlanOptions {
  std::string model;
  int64_t ranks = 1;
  std::string card = "cpu";
  std::string memory;
  std::optional<int64_t> ranks_per_node;
  std::optional<double> tflops, link;
  std::string network = "ethernet-100";

  std::optional<int64_t> batch, micro_batch, context;
  std::string optimizer = "lamb";
  std::string precision = "bf16";
  std::string tensor;  ///< this and the next four narrow the search
  std::optional<int64_t> sequence, pipeline, zero;
  std::optional<bool> recompute;
  int64_t top = 5;
  bool dry_run = false;
  bool json = false;
};

struct SampleOptions {
  std::string model;
  std::string prompt;
  std::optional<bool> chat;
  int64_t tokens = 100;
  double temperature = 0.8;
  int64_t top_k = 50;
  double top_p = 1;
  int64_t seed = 0;
  std::optional<int64_t> context;
  bool yarn = false;
  std::string precision = "auto";
  std::string device = "auto";
};

/// What a video and a calibration share. Whatever is left empty is the model's own default.
struct ClipOptions {
  std::string model = "shapes";
  std::string negative_prompt;
  std::optional<int64_t> steps, frames, height, width;
  std::optional<double> guidance;
  int64_t seed = 0;
  std::string precision = "auto";
  std::string device = "auto";
};

struct VideoOptions {
  std::string prompt;
  std::string out;
  ClipOptions clip;
  std::string cache = "pab";
  std::string schedule;
  bool compare = false;
  int64_t fps = 8;
  int64_t ranks = 1;
  double timeout = LayoutOptions().timeout;
};

struct CalibrateOptions {
  std::vector<std::string> prompt;
  std::string out;
  ClipOptions clip;
  std::optional<double> speedup, psnr;
  int64_t trials = 60;
};

/// Throws, naming the flag, if a value is missing or out of range.
template <class Options>
void check_options(const Options& options);

/// From a JSON object whose keys are the members' names. Checks them too.
template <class Options>
Options parse_options(std::string_view json);

/// A JSON object with every member.
template <class Options>
std::string options_json(const Options& options);

/// A JSON object with the members that a resumed run must keep.
std::string fixed_options_json(const TrainOptions& options);

/// From a size such as "24GiB" or "500 MB". `name` is the option's.
int64_t parse_bytes(const std::string& text, std::string_view name = "memory");

/// "1.5 GiB" or "300 MiB".
std::string in_words(int64_t bytes);

/// "--micro-batch" for "micro_batch".
std::string flag(std::string_view name);

/// A JSON list with each option's name, type, default, choices and help.
template <class Options>
std::string describe_options();

}  // namespace lambent
