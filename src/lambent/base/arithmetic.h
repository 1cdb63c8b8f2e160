#pragma once

#include <cstdint>

namespace lambent {

[[gnu::always_inline]] constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

[[gnu::always_inline]] constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[gnu::always_inline]] constexpr int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Empty, but not reversed, where they do not meet.
[[gnu::always_inline]] constexpr Range overlap(Range a, Range b) {
  const int64_t begin = a.begin > b.begin ? a.begin : b.begin;
  const int64_t end = a.end < b.end ? a.end : b.end;
  return {begin, end > begin ? end : begin};
}

/// Part `index` of [0, count) cut into `parts` whose sizes differ by one at most.
[[gnu::always_inline]] constexpr Range even_part(int64_t count, int64_t parts, int64_t index) {
  return {count * index / parts, count * (index + 1) / parts};
}

}  // namespace lambent
