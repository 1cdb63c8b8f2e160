#pragma once

#include <deque>
#include <future>
#include <map>

#include "lambent/base/scratch_file.h"
#include "lambent/tensor/copy_lane.h"

namespace lambent {

/// Flat tensors whose values live in host memory or on a disk, and are on the device only while
/// they are pinned. The tensors and their views stay valid throughout: only the memory behind them
/// comes and goes. Nothing may read or write one that is not pinned.
class Pager {
 public:
  /// How often a step moves each kind, most first. That is the order in which they stay resident.
  enum Kind : uint8_t { kWeights, kGradients, kState };
  enum Access : uint8_t { kRead, kWrite, kOverwrite };

  /// Without a folder, the values live in host memory.
  Pager(at::Device device, const std::optional<Path>& folder);
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;

  /// Zeros.
  Tensor allocate(int64_t count, at::ScalarType dtype, Kind kind);
  /// Keeps as much on the device for good as fits in `bytes`. Call it once all is allocated.
  void keep_resident(int64_t bytes);

  class Pin {
   public:
    Pin() = default;
    Pin(Pin&& other) noexcept { *this = std::move(other); }
    Pin& operator=(Pin&& other) noexcept;
    ~Pin();

   private:
    friend class Pager;
    Pager* pager_ = nullptr;
    std::vector<const void*> blocks_;
  };
  /// Of all the memory that these are views of. They may be undefined, or not the pager's. A null
  /// pager pins nothing.
  [[nodiscard]] static Pin pin(Pager* pager, const Tensors& tensors, Access access);
  /// Starts to read what is about to be pinned.
  void prefetch(const Tensors& tensors);
  /// The values of a tensor from allocate(), which last for as long as the result is held.
  Tensor snapshot(const Tensor& tensor);
  /// Waits for all writes, and forgets what was prefetched.
  void settle();

 private:
  struct Block {
    Tensor tensor;
    Kind kind;
    int64_t offset = 0;  // in the file
    Tensor host;         // instead
    Tensor buffer;       // bytes on the device
    std::shared_future<void> moving;
    int64_t pins = 0;
    bool stored = false, dirty = false, resident = false;

    int64_t bytes() const;
  };

  Block* find(const Tensor& tensor);
  void bring(Block& block, bool values);
  void unpin(Block& block);
  Tensor host_room(int64_t bytes);
  void move(Block& block, bool out);
  void finish_oldest_write();
  static void drop_if_idle(Block& block);

  at::Device device_;
  std::optional<ScratchFile> file_;
  std::map<const void*, Block> blocks_;  // by storage
  std::vector<Block*> in_order_;
  std::deque<Block*> writing_;
  Tensor slab_;  // what is left of the last pinned memory
  int64_t pinned_ = 0;
  CopyLane inward_, outward_;  // last, so that their copies end before the blocks do
};

}  // namespace lambent
