#pragma once

#include <span>

#include "lambent/base/system.h"

namespace lambent {

/// Room on a disk, outside the page cache. The file has no name, so it is gone when its process
/// is, however that ends, and no other run can touch it. Any thread may read and write.
class ScratchFile {
 public:
  /// Addresses, offsets and sizes are multiples of this.
  static constexpr int64_t kAlignment = 4096;

  explicit ScratchFile(Path folder);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  /// Returns the offset of so many more bytes. A disk that lacks them is an error now.
  int64_t reserve(int64_t bytes);
  void read(int64_t offset, std::span<std::byte> bytes) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;

 private:
  [[noreturn]] void fail_with(int code) const;

  Path folder_;
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace lambent
