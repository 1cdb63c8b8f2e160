#include "lambent/io/token_files.h"

#include <algorithm>
#include <ranges>

#include "lambent/base/checksum.h"
#include "lambent/base/error.h"

namespace lambent::io {
namespace {

/// Ids are checked as they are used. This many are also read at once, to fail before a run does and
/// for the fingerprint; past them, only some blocks of each file are.
constexpr int64_t kReadUpFront = int64_t{1} << 28;
constexpr int64_t kBlock = 16384;
constexpr int64_t kSampledBlocks = 64;

}  // namespace

TokenFiles::TokenFiles(const std::vector<Path>& paths, int64_t vocabulary, const Cutting& cutting)
    : vocabulary_(vocabulary) {
  int64_t budget = kReadUpFront;
  const auto survey = [&](const IntegerArray& array, bool of_ids) {
    fingerprint_ = checksum(std::as_bytes(std::span(array.shape())), fingerprint_);
    for (int64_t first = 0; first < array.size();
         first += budget > 0 ? kBlock : std::max(kBlock, array.size() / kSampledBlocks)) {
      const Range block{first, std::min(array.size(), first + kBlock)};
      const std::vector<int64_t> values = of_ids ? read_checked(array, block) : array.values(block);
      fingerprint_ = checksum(std::as_bytes(std::span(values)), fingerprint_);
      budget -= block.size();
    }
  };
  for (const Path& path : paths) {
    File& file = files_.emplace_back(open(path));
    ends_.push_back(size() + cut(file, cutting));
    survey(file.ids, /*of_ids=*/true);
    for (const auto* beside : {&file.document_ends, &file.types, &file.answers}) {
      if (*beside) survey(**beside, /*of_ids=*/false);
    }
  }
}

TokenFiles::File TokenFiles::open(const Path& path) {
  File file{IntegerArray(path)};
  const std::vector<int64_t>& shape = file.ids.shape();
  require(shape.size() == 1 || shape.size() == 2, path.string(), " has ", shape.size(),
          " dimensions; token ids have 1 (a stream) or 2 (a sequence in each row).");
  require(file.ids.size() >= 2 && shape.back() >= 2, path.string(),
          " has no sequence of two tokens, so there is nothing to predict.");
  if (shape.size() == 1 && exists(sidecar(path, "ends")))
    file.document_ends.emplace(sidecar(path, "ends"));
  for (const auto& [kind, marks] : {std::pair{"types", &file.types}, {"answers", &file.answers}}) {
    if (!exists(sidecar(path, kind))) continue;
    require(marks->emplace(sidecar(path, kind)).shape() == shape, sidecar(path, kind).string(),
            " must have the shape of ", path.filename().string(), ".");
  }
  return file;
}

int64_t TokenFiles::cut(File& file, const Cutting& cutting) {
  const std::string name = file.ids.path().string();
  if (file.ids.shape().size() == 2) {
    file.length = file.ids.shape()[1];
    require(file.length <= cutting.context, name, " has rows of ", file.length,
            " tokens, but --context is ", cutting.context,
            "; leave it out, or save the ids as 1-D.");
    longest_ = std::max(longest_, file.length);
    return file.ids.shape()[0];
  }
  if (!cutting.one_by_one && !file.answers) {
    file.length = cutting.context - cutting.margin;
    longest_ = std::max(longest_, std::min(file.length, file.ids.size()) + cutting.margin);
    return ceil_div(file.ids.size() - 1, file.length);  // one token alone is left out
  }
  require(file.document_ends.has_value(), name, " is one stream; list where its examples end in ",
          sidecar(name, "ends").string(), ", or save one in each row.");
  file.cuts = {0};
  for (int64_t i = 0; i < file.document_ends->size(); ++i) {
    const int64_t end = (*file.document_ends)[i];
    require(end > file.cuts.back() && end <= file.ids.size(), file.document_ends->path().string(),
            " must ascend to at most ", file.ids.size(), ".");
    if (end - file.cuts.back() > cutting.context) ++too_long_;
    const bool joins = !cutting.one_by_one && i > 0 && end - file.cuts.end()[-2] <= cutting.context;
    if (joins) file.cuts.pop_back();
    longest_ = std::max(longest_, std::min(end - file.cuts.back(), cutting.context));
    file.cuts.push_back(end);
  }
  require(file.cuts.back() == file.ids.size(), file.document_ends->path().string(), " must end at ",
          file.ids.size(), ".");
  return std::ssize(file.cuts) - 1;
}

bool TokenFiles::streams() const { return std::ranges::all_of(files_, &File::stream); }

std::optional<int64_t> TokenFiles::longest_row(const std::vector<Path>& paths) {
  std::optional<int64_t> longest;
  for (const Path& path : paths) {
    const IntegerArray ids(path);
    if (ids.shape().size() == 2) longest = std::max(longest.value_or(0), ids.shape()[1]);
  }
  return longest;
}

std::vector<int64_t> TokenFiles::read_checked(const IntegerArray& ids, Range range) const {
  std::vector<int64_t> tokens = ids.values(range);
  const auto bad =
      std::ranges::find_if(tokens, [&](int64_t id) { return id < 0 || id >= vocabulary_; });
  if (bad != tokens.end()) {
    const int64_t at = range.begin + (bad - tokens.begin());
    const int64_t columns = ids.shape().back();
    fail(ids.path().string(), ": the token id ", *bad, " at ",
         ids.shape().size() == 2 ? concat("row ", at / columns, ", ") : "", "position ",
         at % columns, " is outside the model's vocabulary of ", vocabulary_, ".");
  }
  return tokens;
}

Sequence TokenFiles::operator[](int64_t index) const {
  const auto number = std::ranges::upper_bound(ends_, index) - ends_.begin();
  const File& file = files_.at(number);
  const int64_t own = index - of_file(number).begin;
  const auto [first, end] =
      file.cuts.empty()
          ? Range{own * file.length, std::min((own + 1) * file.length, file.ids.size())}
          : Range{file.cuts[own], file.cuts[own + 1]};
  Sequence sequence{
      .tokens = read_checked(file.ids, {first, end}), .documents = {0}, .whole = !file.stream()};
  if (file.types) sequence.types = file.types->values({first, end});
  if (file.answers) sequence.answers = file.answers->values({first, end});
  if (!file.document_ends) return sequence;

  const IntegerArray& ends = *file.document_ends;
  const auto documents = std::views::iota(0L, ends.size());
  int64_t next =
      std::ranges::partition_point(documents, [&](int64_t i) { return ends[i] <= first; }) -
      documents.begin();
  for (; next < ends.size() && ends[next] < end; ++next) {
    require(ends[next] - first >= sequence.documents.back(), ends.path().string(),
            " is not in ascending order.");
    if (ends[next] - first > sequence.documents.back())
      sequence.documents.push_back(ends[next] - first);
  }
  return sequence;
}

}  // namespace lambent::io
