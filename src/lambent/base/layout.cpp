#include "lambent/base/layout.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "lambent/base/error.h"

namespace lambent {
namespace {

constexpr int64_t kLongestAxis = 1 << 16;

void read_grid(std::string_view text, Layout& layout) {
  const auto side = [&](std::string_view digits) {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    require(end == digits.end() && value >= 1 && value <= kLongestAxis,
            "--tensor must be columns, as 4, or rows x columns, as 2x4; not '", text, "'.");
    return value;
  };
  const size_t cross = text.find_first_of("xX");
  if (cross != std::string_view::npos) layout.rows = side(text.substr(0, cross));
  layout.columns = side(text.substr(cross + 1));
}

}  // namespace

std::string Layout::description() const {
  if (ranks() == 1) return "one process";
  std::string axes;
  const auto add = [&](bool used, const auto&... parts) {
    if (used) axes += concat(axes.empty() ? "" : " x ", parts...);
  };
  add(pipeline > 1, "pipeline ", pipeline);
  add(data > 1, "data ", data);
  add(sequence > 1, "sequence ", sequence);
  add(rows * columns > 1, "tensor ", rows, "x", columns);
  return concat(ranks(), " ranks: ", axes,
                data * sequence > 1 && zero > 0 ? concat(", ZeRO-", zero) : "");
}

void Layout::write_to(LayoutOptions& options) const {
  options.ranks = ranks();
  options.tensor = concat(rows, "x", columns);
  options.sequence = sequence;
  options.pipeline = pipeline;
  options.zero = zero;
}

std::string Layout::flags() const {
  std::string text = concat("--ranks ", ranks());
  if (pipeline > 1) text += concat(" --pipeline ", pipeline);
  if (rows * columns > 1) text += concat(" --tensor ", rows, "x", columns);
  if (sequence > 1) text += concat(" --sequence ", sequence);
  if (zero != LayoutOptions().zero) text += concat(" --zero ", zero);
  return text;
}

Layout layout_for(const LayoutOptions& options, std::optional<int64_t> ranks) {
  Layout layout{.sequence = options.sequence,
                .zero = options.zero,
                .sequence_mode = options.sequence_mode,
                .pipeline = options.pipeline,
                .zero_bubble = options.pipeline_schedule == "zero-bubble"};
  read_grid(options.tensor, layout);
  const int64_t each = layout.ranks();
  const int64_t all = ranks.value_or(options.ranks.value_or(each));
  require(options.ranks.value_or(all) == all, "--ranks ", options.ranks.value_or(0),
          " was given, but the launcher started ", all, "; leave it out.");
  const int64_t fewer = std::max<int64_t>(all / each, 1) * each;
  require(all % each == 0, "--tensor ", options.tensor, " with --sequence ", options.sequence,
          options.pipeline > 1 ? concat(" and --pipeline ", options.pipeline) : "", " takes ", each,
          " ranks, which do not divide ", all, "; use ", fewer, " or ", fewer + each,
          " ranks, or axes whose product is ", alternatives(divisors(all)), ".");
  layout.data = all / each;
  return layout;
}

int64_t ulysses_degree(const std::string& mode, int64_t sequence, int64_t heads,
                       int64_t key_heads) {
  if (mode == "ring") return 1;
  if (mode == "auto") return std::gcd(sequence, key_heads);  // as far as no key head is sent twice
  require(mode == "ulysses", "the sequence mode must be auto, ring or ulysses, not '", mode, "'.");
  require(heads % sequence == 0, "--sequence-mode ulysses splits a rank's ", heads,
          " attention heads over ", sequence, " ranks; use --sequence ",
          alternatives(divisors(heads)), ", or the mode auto or ring.");
  return sequence;
}

int64_t checked_local_ranks(int64_t ranks) {
  constexpr int64_t kMost = 256;
  require(ranks >= 1 && ranks <= kMost, "one machine runs 1 to ", kMost, " ranks, not ", ranks,
          ".");
  return ranks;
}

std::vector<int64_t> divisors(int64_t value) {
  std::vector<int64_t> all;
  for (int64_t small = 1; small * small <= value; ++small) {
    if (value % small != 0) continue;
    all.push_back(small);
    if (small * small < value) all.push_back(value / small);
  }
  std::ranges::sort(all);
  return all;
}

}  // namespace lambent
