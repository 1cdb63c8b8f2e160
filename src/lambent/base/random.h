#pragma once

// Keyed randomness. Every draw is a pure function of what it is for (seed, step, example, feature),
// so no generator state exists, and no result depends on the layout or on the order of work.

#include <cstdint>
#include <string_view>

namespace lambent {

class Key {
 public:
  explicit Key(uint64_t seed) : bits_(scramble(seed)) {}

  /// An independent key for each index or name.
  Key at(uint64_t index) const { return Key(bits_ ^ scramble(~index)); }
  Key at(std::string_view name) const;

  uint64_t bits() const { return bits_; }
  /// In [0, 1).
  double uniform() const { return static_cast<double>(bits_ >> 11U) * 0x1p-53; }

  /// Elements [first, first + count) of this key's endless sequence of normal values.
  void fill_normal(float* out, int64_t first, int64_t count, float deviation) const;

 private:
  static uint64_t scramble(uint64_t x) {  // SplitMix64's step
    x += 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31U);
  }

  uint64_t bits_;
};

/// Where `index` goes in a shuffle of [0, count). Takes no memory, whatever the count.
int64_t shuffled(int64_t index, int64_t count, Key key);

// Dropout needs a draw for each attention score, so it has a cheaper, 32-bit hash. `Word` is
// uint32_t, or a vector or a tensor of them: all forms of an operation share these lines.

template <class Word>
[[gnu::always_inline]] constexpr Word mix32(Word x) {  // the constants are Wellons's "lowbias32"
  x = (x ^ (x >> 16U)) * 0x7FEB352DU;
  x = (x ^ (x >> 15U)) * 0x846CA68BU;
  return x ^ (x >> 16U);
}

/// The key of one row of a mask: a token's features at a site, or its scores in one head.
template <class Word>
[[gnu::always_inline]] constexpr Word dropout_row(const Word& token_key, uint32_t site,
                                                  uint32_t head) {
  return mix32(token_key + mix32(mix32(site + 1U) + head));
}

/// The draws of columns 2 * pair (low half) and 2 * pair + 1 (high half) of a row.
template <class Word, class Index>
[[gnu::always_inline]] constexpr Word dropout_pair(const Word& row, const Index& pair) {
  return mix32(row + pair * 0x9E3779B9U);
}

/// An element is dropped when its 16-bit draw is below this.
inline uint32_t dropout_threshold(double probability) {
  return static_cast<uint32_t>(probability * 65536.0);
}

}  // namespace lambent
