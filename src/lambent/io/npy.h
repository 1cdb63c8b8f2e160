#pragma once

#include <cstdint>
#include <vector>

#include "lambent/base/arithmetic.h"
#include "lambent/base/system.h"

namespace lambent::io {

/// A memory-mapped .npy file of integers, of any width, byte order and element order.
class IntegerArray {
 public:
  explicit IntegerArray(const Path& path);

  const Path& path() const { return path_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }

  /// Elements [first, first + count), counted row by row.
  void read(int64_t first, int64_t count, int64_t* out) const;
  std::vector<int64_t> values(Range range) const;
  int64_t operator[](int64_t index) const;

 private:
  template <class T>
  void read_as(int64_t first, int64_t count, int64_t* out) const;

  Path path_;
  MappedFile file_;
  const char* data_ = nullptr;
  std::vector<int64_t> shape_;
  int64_t size_ = 1;
  int64_t item_bytes_ = 0;
  bool signed_ = false;
  bool big_endian_ = false;
  bool column_major_ = false;
};

/// NAME.KIND.npy for NAME.npy.
Path sidecar(const Path& file, const std::string& kind);

}  // namespace lambent::io
