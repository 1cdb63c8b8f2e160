#include "lambent/base/checksum.h"

#include <cstring>

namespace lambent {

uint64_t checksum(std::span<const std::byte> bytes, uint64_t start) {
  // A sum of independent terms, each a bijection of its word, so that it runs at memory speed.
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15ULL;
  uint64_t place = (start + bytes.size()) * kOdd;
  uint64_t sum = place;
  const auto add = [&](const std::byte* from, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, from, count);
    word ^= place += kOdd;
    word = (word ^ (word >> 32U)) * kOdd;
    sum += word ^ (word >> 29U);
  };
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) add(bytes.data(), 8);
  if (!bytes.empty()) add(bytes.data(), bytes.size());
  return sum;
}

}  // namespace lambent
