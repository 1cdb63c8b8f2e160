#include "lambent/base/options.h"

#include <algorithm>
#include <iomanip>
#include <map>
#include <ranges>

#include "lambent/base/json.h"
#include "lambent/base/option_tables.h"

namespace lambent {
namespace {

template <class T>
struct Unwrapped {
  using Type = T;
};
template <class T>
struct Unwrapped<std::optional<T>> {
  using Type = T;
};

std::vector<std::string> choices_of(const Option& option) {
  std::vector<std::string> choices;
  for (const auto part : std::views::split(option.choices, '|')) {
    choices.emplace_back(part.begin(), part.end());
  }
  return choices;
}

template <class T>
void check_value(const Option& option, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    const auto number = static_cast<double>(value);
    require(number >= option.least, flag(option.name), " must be at least ", option.least, ", not ",
            value, ".");
    require(number <= option.most, flag(option.name), " must be at most ", std::setprecision(10),
            option.most, ", not ", value, ".");
  } else {
    require(!option.required || !value.empty(), flag(option.name), " is required.");
  }
  if constexpr (std::is_same_v<T, std::string>) {
    const auto choices = choices_of(option);
    require(choices.empty() || std::ranges::count(choices, value) > 0, flag(option.name),
            " must be ", alternatives(choices), ", not '", value, "'.");
  }
}

template <class T>
void check_value(const Option& option, const std::optional<T>& value) {
  if (value) check_value(option, *value);
}

template <class T>
OrderedJson json_of(const T& value) {
  return value;
}

template <class T>
OrderedJson json_of(const std::optional<T>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

void check_together(const TrainOptions& o) {
  require(!o.steps || !o.epochs, "--steps and --epochs both set the length of the run; give one.");
  require(o.epochs != 0, "--epochs must be above 0.");
  require(o.second_context || !o.second_batch, "--second-batch needs --second-context.");
  require(!o.second_context || o.steps != 1, "a second stage needs --steps 2 or more.");
  require(o.offload_folder.empty() || o.offload == "disk",
          "--offload-folder is for --offload disk; add that.");
  if (!o.memory.empty()) parse_bytes(o.memory);
}

void check_together(const VideoOptions& o) {
  const std::string suffix = Path(o.out).extension().string();
  require(suffix == ".mp4" || suffix == ".gif" || suffix == ".npy",
          "--out must end in .mp4, .gif or .npy, not '", suffix, "'.");
  require(o.schedule.empty() || o.cache == "tuned", "--schedule is for --cache tuned; add that.");
}

void check_together(const CalibrateOptions& o) {
  require(!o.speedup || !o.psnr, "--speedup and --psnr both set the goal; give one.");
}

void check_together(const auto& /*options*/) {}

}  // namespace

int64_t parse_bytes(const std::string& text, std::string_view name) {
  static const std::map<std::string, double> kUnits{
      {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}, {"mb", 1e6}, {"gb", 1e9}, {"tb", 1e12}};
  std::istringstream words(text);
  double count = 0;
  std::string unit;
  words >> count >> unit;
  std::ranges::transform(unit, unit.begin(), [](unsigned char x) { return std::tolower(x); });
  require(kUnits.contains(unit) && count > 0 && count < 1e6 && (words >> std::ws).eof(), flag(name),
          " must be a size with its unit, as 24GiB or 500MB; not '", text, "'.");
  return static_cast<int64_t>(count * kUnits.at(unit));
}

std::string in_words(int64_t bytes) {
  if (bytes < 1 << 30) return concat(std::max<int64_t>(bytes, 0) >> 20U, " MiB");
  return concat(std::fixed, std::setprecision(1), static_cast<double>(bytes) / 0x1p30, " GiB");
}

std::string flag(std::string_view name) {
  std::string text = concat("--", name);
  std::ranges::replace(text, '_', '-');
  return text;
}

std::string fixed_options_json(const TrainOptions& options) {
  TrainOptions copy = options;
  OrderedJson all;
  fields(copy, [&](const Option& option, const auto& value) {
    if (option.fixed) all[std::string(option.name)] = json_of(value);
  });
  return all.dump();
}

template <class Options>
void check_options(const Options& options) {
  Options copy = options;
  fields(copy, [](const Option& option, const auto& value) { check_value(option, value); });
  check_together(options);
}

template <class Options>
Options parse_options(std::string_view json) {
  Json given = parse_json_object(json, "the options");
  Options options;
  fields(options, [&]<class Member>(const Option& option, Member& member) {
    using T = Unwrapped<Member>::Type;
    const std::string name(option.name);
    Json value = given.value(name, Json());
    given.erase(name);
    if (value.is_null()) return;
    if (std::is_same_v<T, std::vector<std::string>> && value.is_string()) {
      value = Json::array({value});
    }
    if (name == "tensor" && value.is_number_integer()) value = value.dump();
    if (!holds<T>(value))
      fail(flag(name), " must be ", type_name<T>(), ", not ", excerpt(value), ".");
    member = value.get<T>();
  });
  if (!given.empty()) fail("there is no option '", given.begin().key(), "'; --help lists them.");
  check_options(options);
  return options;
}

template <class Options>
std::string options_json(const Options& options) {
  Options copy = options;
  OrderedJson all;
  fields(copy, [&](const Option& option, const auto& value) {
    all[std::string(option.name)] = json_of(value);
  });
  return all.dump();
}

template <class Options>
std::string describe_options() {
  Options defaults;
  OrderedJson all;
  fields(defaults, [&]<class Member>(const Option& option, const Member& value) {
    all.push_back({{"name", option.name},
                   {"type", json_of(typename Unwrapped<Member>::Type{}).type_name()},
                   {"integer", std::is_same_v<typename Unwrapped<Member>::Type, int64_t>},
                   {"default", json_of(value)},
                   {"choices", choices_of(option)},
                   {"required", option.required},
                   {"help", option.help}});
  });
  return all.dump();
}

#define LAMBENT_INSTANTIATE(Options)                 \
  template void check_options(const Options&);       \
  template Options parse_options(std::string_view);  \
  template std::string options_json(const Options&); \
  template std::string describe_options<Options>();
LAMBENT_INSTANTIATE(LayoutOptions)
LAMBENT_INSTANTIATE(TrainOptions)
LAMBENT_INSTANTIATE(PrepareOptions)
LAMBENT_INSTANTIATE(EvalOptions)
LAMBENT_INSTANTIATE(PlanOptions)
LAMBENT_INSTANTIATE(SampleOptions)
LAMBENT_INSTANTIATE(VideoOptions)
LAMBENT_INSTANTIATE(CalibrateOptions)

}  // namespace lambent
