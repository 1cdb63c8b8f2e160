#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "lambent/base/pool.h"
#include "lambent/base/random.h"

namespace lambent {
namespace {

TEST(Pool, BlocksInUseNeverOverlap) {
  std::vector<std::span<unsigned char>> blocks(64);
  for (int turn = 0; turn < 3000; ++turn) {
    const Key key = Key(1).at(turn);
    const auto index = static_cast<unsigned char>(key.bits() % blocks.size());
    std::span<unsigned char>& block = blocks[index];
    ASSERT_EQ(std::ranges::count(block, index), std::ssize(block));
    if (!block.empty()) pool::release(block.data());
    if (turn % 500 == 0) pool::trim();
    const auto size = static_cast<size_t>(std::exp2(19 * key.uniform()));
    block = {static_cast<unsigned char*>(pool::allocate(size)), size};
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block.data()) % 64, 0);
    std::memset(block.data(), index, size);
  }
  for (const auto& block : blocks) pool::release(block.data());
}

TEST(Pool, FreedNeighboursMergeAndThePeakCountsWhatIsInUse) {
  constexpr int64_t kSize = 100 << 20;
  pool::trim();
  pool::reset_peak();
  const int64_t before = pool::peak_bytes();
  void* first = pool::allocate(kSize);
  void* second = pool::allocate(kSize);
  pool::release(first);
  pool::release(second);
  const pool::Buffer both(2 * kSize);
  EXPECT_EQ(both.as<void>(), first);
  EXPECT_EQ(pool::peak_bytes() - before, 2 * kSize);
}

TEST(Random, AShuffleIsAPermutationOfAnyCount) {
  for (const int64_t count : {1, 2, 3, 4, 17, 256, 1000}) {
    std::vector<int64_t> places;
    places.reserve(count);
    for (int64_t i = 0; i < count; ++i) places.push_back(shuffled(i, count, Key(count)));
    EXPECT_TRUE(count < 10 || !std::ranges::is_sorted(places));
    std::ranges::sort(places);
    for (int64_t i = 0; i < count; ++i) ASSERT_EQ(places[i], i);
  }
}

TEST(Random, AShuffleDrawsFromAllOverAHugeCorpus) {
  constexpr int64_t kCount = 1'000'000'000'000;
  std::vector<int> tenths(10);
  for (int64_t i = 0; i < 10000; ++i) ++tenths[shuffled(i, kCount, Key(0)) / (kCount / 10)];
  for (const int drawn : tenths) EXPECT_NEAR(drawn, 1000, 120);
}

TEST(Random, NormalValuesDoNotDependOnWhereAFillStarts) {
  std::vector<float> whole(100001);
  Key(3).fill_normal(whole.data(), 0, std::ssize(whole), 2);
  std::vector<float> part(10);
  Key(3).fill_normal(part.data(), 7, std::ssize(part), 2);
  EXPECT_TRUE(std::ranges::equal(part, std::span(whole).subspan(7, 10)));
  EXPECT_NEAR(std::accumulate(whole.begin(), whole.end(), 0.0) / 1e5, 0, 0.03);
  EXPECT_NEAR(std::inner_product(whole.begin(), whole.end(), whole.begin(), 0.0) / 1e5, 4, 0.08);
}

}  // namespace
}  // namespace lambent
