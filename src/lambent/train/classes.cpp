#include "lambent/train/classes.h"

#include <algorithm>
#include <ranges>

#include "lambent/base/json.h"
#include "lambent/models/transformer_config.h"

namespace lambent {
namespace {

constexpr int64_t kAmbiguous = -1;

bool is_number(const std::string& name) {
  return name.find_first_not_of("-0123456789") == std::string::npos;
}

bool are_unnamed(const Classes& classes) {
  return classes.at(0) == concat(models::kUnnamedClass, 0);
}

std::string lower_case(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char x) { return std::tolower(x); });
  return name;
}

/// Each class by its name in lower case, and by each part of one such as "tabby, tabby cat".
std::map<std::string, int64_t> by_synonym(const Classes& classes) {
  std::map<std::string, int64_t> found;
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    const std::string name = lower_case(classes[i]);
    for (const auto part : std::views::split(name, std::string_view(", "))) {
      int64_t& entry = found.emplace(std::string(part.begin(), part.end()), i).first->second;
      if (entry != i) entry = kAmbiguous;
    }
  }
  return found;
}

std::map<int64_t, int64_t> match_labels(const io::LabelFile& file, const Classes& classes) {
  std::map<std::string, int64_t> known = by_synonym(classes);
  for (int64_t i = 0; i < std::ssize(classes); ++i) known[classes[i]] = i;
  const bool counts = !std::ranges::all_of(classes, is_number);  // or "1" could be class 0
  const auto find = [&](const io::Label& label) {
    for (const std::string& name : {label.name, lower_case(label.name)}) {
      if (known.contains(name)) return known[name];
    }
    const bool by_number = counts && (is_number(label.name) || are_unnamed(classes));
    return by_number ? label.number.value_or(kAmbiguous) : kAmbiguous;
  };
  std::map<int64_t, int64_t> matches;
  for (const auto& [value, label] : file.labels()) {
    const int64_t index = matches[value] = find(label);
    if (index >= 0 && index < std::ssize(classes)) continue;
    fail(label.where, ": the label ", excerpt(label.name), " is not one of the model's ",
         classes.size(), " classes, ", excerpt(classes),
         "; mend it, or train with --new-head on data that has all the classes.");
  }
  return matches;
}

}  // namespace

Classes classes_in(const std::vector<io::LabelFile>& files) {
  std::map<std::string, int64_t> numbers;
  for (const io::LabelFile& file : files) {
    for (const auto& [value, label] : file.labels())
      numbers.emplace(label.name, label.number.value_or(INT64_MAX));
  }
  Classes classes;
  std::ranges::copy(std::views::keys(numbers), std::back_inserter(classes));
  std::ranges::stable_sort(classes, {}, [&](const std::string& name) { return numbers[name]; });
  return classes;
}

void refuse_near_twins(const std::vector<io::LabelFile>& files) {
  std::map<std::string, io::Label> seen;
  for (const io::LabelFile& file : files) {
    for (const auto& [value, label] : file.labels()) {
      if (label.number && !is_number(label.name)) continue;
      const io::Label& first = seen.emplace(label.folded, label).first->second;
      require(first.name == label.name, label.where, ": the label ", excerpt(label.name),
              " is nearly ", excerpt(first.name), " of ", first.where,
              "; spell them alike, or name them apart.");
    }
  }
}

Classes named_after(const Classes& classes, const std::vector<io::LabelFile>& files) {
  const Classes own = classes_in(files);
  const bool renames = are_unnamed(classes) && own.size() == classes.size() &&
                       !std::ranges::all_of(own, is_number) && !are_unnamed(own);
  return renames ? own : classes;
}

void refuse_stray_numbers(const Classes& classes, const std::vector<io::LabelFile>& files) {
  const Classes own = classes_in(files);
  const bool named = !are_unnamed(classes) && !std::ranges::all_of(classes, is_number);
  require(!named || 2 * own.size() >= classes.size() || !std::ranges::all_of(own, is_number),
          "the data's labels are ", own.size(), " numbers, but the model has ", classes.size(),
          " named classes, ", excerpt(classes),
          "; add --new-head, or label the data with those names.");
}

uint64_t ClassLabels::add(const Path& examples, int64_t count, const Classes& classes) {
  const io::LabelFile& file = files_.emplace_back(examples);
  require(file.size() == count, io::sidecar(examples, "labels").string(), " has ", file.size(),
          " labels for ", count, " examples.");
  matches_.push_back(match_labels(file, classes));
  starts_.push_back(starts_.back() + count);
  return file.fingerprint();
}

std::pair<size_t, int64_t> ClassLabels::place_of(int64_t example) const {
  const size_t file = std::ranges::upper_bound(starts_, example) - starts_.begin() - 1;
  return {file, example - starts_[file]};
}

int64_t ClassLabels::operator[](int64_t example) const {
  const auto [file, row] = place_of(example);
  return matches_[file].at(files_[file][row]);
}

}  // namespace lambent
