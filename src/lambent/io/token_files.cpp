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

std::vector<int64_t> read_values(const IntegerArray& array, Range range) {
  std::vector<int64_t> values(range.size());
  array.read(range.begin, range.size(), values.data());
  return values;
}

}  // namespace

TokenFiles::TokenFiles(const std::vector<Path>& paths, int64_t vocabulary, int64_t context)
    : vocabulary_(vocabulary) {
  int64_t budget = kReadUpFront;
  const auto survey = [&](const IntegerArray& array, const auto& read) {
    fingerprint_ = checksum(std::as_bytes(std::span(array.shape())), fingerprint_);
    for (int64_t first = 0; first < array.size();
         first += budget > 0 ? kBlock : std::max(kBlock, array.size() / kSampledBlocks)) {
      const std::vector<int64_t> values =
          read(array, {first, std::min(array.size(), first + kBlock)});
      fingerprint_ = checksum(std::as_bytes(std::span(values)), fingerprint_);
      budget -= std::ssize(values);
    }
  };
  for (const Path& path : paths) {
    File file{IntegerArray(path), std::nullopt, context};
    const int64_t size = file.ids.size();
    if (file.ids.shape().size() == 2) {
      file.length = file.ids.shape()[1];
      require(file.length <= context, path.string(), " has rows of ", file.length,
              " tokens, but --context is ", context, "; leave it out, or save the ids as 1-D.");
    } else if (const Path ends = Path(path).replace_extension(".ends.npy"); exists(ends)) {
      file.document_ends.emplace(ends);
    }
    require(size >= 2 && file.length >= 2, path.string(),
            " has no sequence of two tokens, so there is nothing to predict.");
    survey(file.ids,
           [&](const IntegerArray& ids, Range range) { return read_checked(ids, range); });
    if (file.document_ends) survey(*file.document_ends, read_values);
    ends_.push_back(this->size() + ceil_div(size - 1, file.length));  // one token alone is left out
    files_.push_back(std::move(file));
  }
}

std::optional<int64_t> TokenFiles::longest_row(const std::vector<Path>& paths) {
  std::optional<int64_t> longest;
  for (const Path& path : paths) {
    const IntegerArray ids(path);
    if (ids.shape().size() == 2) longest = std::max(longest.value_or(0), ids.shape()[1]);
  }
  return longest;
}

std::vector<int64_t> TokenFiles::read_checked(const IntegerArray& ids, Range range) const {
  std::vector<int64_t> tokens = read_values(ids, range);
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
  const int64_t first = (index - (number > 0 ? ends_[number - 1] : 0)) * file.length;
  const int64_t end = std::min(first + file.length, file.ids.size());
  Sequence sequence{read_checked(file.ids, {first, end}), {0}};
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
