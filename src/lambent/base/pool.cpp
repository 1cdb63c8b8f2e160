#include "lambent/base/pool.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>  // its macros do nothing unless the sanitizer is on
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "lambent/base/arithmetic.h"
#include "lambent/base/system.h"

namespace lambent::pool {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kSmallBlock = 256 << 10;

/// Best fit, with splitting and merging, in segments that come from the system.
class Arena {
 public:
  explicit Arena(int64_t segment_bytes) : segment_bytes_(segment_bytes) {}

  std::byte* take(int64_t bytes) {
    auto fit = free_.lower_bound({bytes, nullptr});
    if (fit == free_.end()) {
      trim();  // empty segments are too small for this, and the new one can serve in their place
      const int64_t size = round_up(std::max(bytes, segment_bytes_), kHugePageBytes);
      std::byte* segment = map_pages(size);
      ASAN_POISON_MEMORY_REGION(segment, size);
      fit = add_free(segment, size, segment);
    }
    const auto [size, start] = *fit;
    free_.erase(fit);
    Block& block = blocks_.at(start);
    block.size = bytes;
    block.used = true;
    if (size > bytes) add_free(start + bytes, size - bytes, block.segment);
    return start;
  }

  /// The block's size, or 0 if it is not from this arena.
  int64_t give_back(std::byte* start) {
    auto block = blocks_.find(start);
    if (block == blocks_.end()) return 0;
    const int64_t bytes = block->second.size;
    ASAN_POISON_MEMORY_REGION(start, bytes);
    std::byte* segment = block->second.segment;
    int64_t size = bytes;
    const auto absorb = [&](auto neighbour) {
      if (neighbour->second.used || neighbour->second.segment != segment) return;
      start = std::min(start, neighbour->first);
      size += neighbour->second.size;
      free_.erase({neighbour->second.size, neighbour->first});
      blocks_.erase(neighbour);
    };
    if (std::next(block) != blocks_.end()) absorb(std::next(block));
    if (block != blocks_.begin()) absorb(std::prev(block));
    blocks_.erase(block);
    add_free(start, size, segment);
    return bytes;
  }

  void trim() {
    std::erase_if(free_, [&](const auto& entry) {
      const auto [size, start] = entry;
      const auto block = blocks_.find(start);
      const auto next = std::next(block);
      const bool last = next == blocks_.end() || next->second.segment != start;
      if (block->second.segment != start || !last) return false;
      ASAN_UNPOISON_MEMORY_REGION(start, size);
      unmap_pages(start, size);
      blocks_.erase(block);
      return true;
    });
  }

  void discard_free_pages() const {
    for (const auto& [size, start] : free_) discard_pages(start, size);
  }

 private:
  struct Block {
    int64_t size;
    std::byte* segment;
    bool used;
  };
  using FreeBlocks = std::set<std::pair<int64_t, std::byte*>>;

  FreeBlocks::iterator add_free(std::byte* start, int64_t size, std::byte* segment) {
    blocks_[start] = {.size = size, .segment = segment, .used = false};
    return free_.emplace(size, start).first;
  }

  int64_t segment_bytes_;
  std::map<std::byte*, Block> blocks_;
  FreeBlocks free_;
};

struct Pool {
  std::mutex mutex;
  Arena small{kHugePageBytes};  // apart, so that a stray scalar does not split a large block
  Arena large{kSegmentBytes};
  int64_t used = 0;
  int64_t peak = 0;
};

Pool& instance() {
  static Pool& pool = *new Pool;  // never destroyed: tensors may outlive static destructors
  return pool;
}

}  // namespace

void* allocate(size_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(static_cast<int64_t>(bytes), 1), kAlignment);
  Pool& pool = instance();
  const std::scoped_lock lock(pool.mutex);
  std::byte* block = (size < kSmallBlock ? pool.small : pool.large).take(size);
  ASAN_POISON_MEMORY_REGION(block, size);
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  pool.used += size;
  pool.peak = std::max(pool.peak, pool.used);
  return block;
}

void release(void* block) {
  Pool& pool = instance();
  const std::scoped_lock lock(pool.mutex);
  auto* start = static_cast<std::byte*>(block);
  const int64_t size = pool.small.give_back(start);
  pool.used -= size > 0 ? size : pool.large.give_back(start);
}

void trim() {
  Pool& pool = instance();
  const std::scoped_lock lock(pool.mutex);
  pool.small.trim();
  pool.large.trim();
  pool.large.discard_free_pages();
}

int64_t used_bytes() {
  const std::scoped_lock lock(instance().mutex);
  return instance().used;
}

int64_t peak_bytes() {
  const std::scoped_lock lock(instance().mutex);
  return instance().peak;
}

void reset_peak() {
  const std::scoped_lock lock(instance().mutex);
  instance().peak = instance().used;
}

Buffer::Buffer(size_t bytes) : block_(allocate(bytes)) {}
Buffer::~Buffer() { release(block_); }

}  // namespace lambent::pool
