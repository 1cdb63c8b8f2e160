#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace lambent {

/// Zeroed memory that one user's processes share. It has no name in any file system, so the size
/// of /dev/shm does not limit it, and it ends with the last process that has it.
class SharedMemory {
 public:
  /// Reserves all of it now, so that no later write can fail.
  explicit SharedMemory(size_t bytes);
  /// Opens what another process on this machine still holds.
  explicit SharedMemory(const std::string& address);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  const std::string& address() const { return address_; }
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  /// A seat stays taken until its object is destroyed or its process dies.
  void take_seat(int64_t seat) const;
  bool seat_is_taken(int64_t seat) const;

 private:
  void map();

  std::string address_;
  int descriptor_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

/// Sleeps while a word of shared memory is `seen`, for at most `limit`. May return early.
void sleep_on(const std::atomic<uint32_t>& word, uint32_t seen, std::chrono::milliseconds limit);
void wake_all(const std::atomic<uint32_t>& word);

}  // namespace lambent
