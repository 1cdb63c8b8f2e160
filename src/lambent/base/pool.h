#pragma once

// Host memory for tensors and scratch. A training step asks for the same blocks every time; from
// malloc they would come back as fresh pages, whose faults cost a third of the step. The pool
// serves Lambent's own tensors alone and leaves the process's allocator as it is.

#include <cstddef>
#include <cstdint>

namespace lambent::pool {

/// The least address space that the pool takes at a time for large blocks.
constexpr int64_t kSegmentBytes = 256 << 20;

/// Aligned to a cache line. Safe on any thread.
void* allocate(size_t bytes);
void release(void* block);

/// Returns unused memory to the system.
void trim();

int64_t used_bytes();
/// The most bytes in use at one time since the last reset_peak().
int64_t peak_bytes();
void reset_peak();

/// A block for the length of a scope.
class Buffer {
 public:
  explicit Buffer(size_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  template <class T>
  [[gnu::always_inline]] T* as() const {
    return static_cast<T*>(block_);
  }

 private:
  void* block_;
};

}  // namespace lambent::pool
