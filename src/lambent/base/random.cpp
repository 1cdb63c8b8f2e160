#include "lambent/base/random.h"

#include <bit>
#include <cmath>
#include <numbers>

namespace lambent {

Key Key::at(std::string_view name) const {
  Key key = at(name.size());
  for (const char letter : name) key = key.at(static_cast<unsigned char>(letter));
  return key;
}

void Key::fill_normal(float* out, int64_t first, int64_t count, float deviation) const {
  const int64_t end = first + count;
  for (int64_t even = first - first % 2; even < end; even += 2) {  // Box-Muller yields pairs
    const uint64_t draw = at(even).bits();
    const float uniform = static_cast<float>((draw >> 40U) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(draw & 0xFFFFFFU) * 0x1p-24F;
    const float radius = deviation * std::sqrt(-2 * std::log(uniform));
    const float angle = 2 * std::numbers::pi_v<float> * turn;
    const float x = radius * std::cos(angle);
    const float y = radius * std::sin(angle);
    if (even >= first) out[even - first] = x;
    if (even + 1 < end) out[even + 1 - first] = y;
  }
}

int64_t shuffled(int64_t index, int64_t count, Key key) {
  // A Feistel network permutes the next power of four; repeating it walks back into the range.
  constexpr int kRounds = 8;
  const auto limit = static_cast<uint64_t>(count);
  const unsigned half = (std::bit_width(limit) + 1U) / 2U;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = value & mask;
      value = (low << half) | ((value >> half) ^ (key.at(round).at(low).bits() & mask));
    }
  } while (value >= limit);
  return static_cast<int64_t>(value);
}

}  // namespace lambent
