#pragma once

#include <map>
#include <string>

#include "lambent/base/system.h"
#include "lambent/tensor/tensor.h"

namespace lambent::io {

using NamedTensors = std::map<std::string, Tensor>;

/// The file's tensors, as read-only views of its pages: only what is touched is read.
NamedTensors read_safetensors(const Path& path);

/// Older writers did not pad the header, so pass a part of such a view through this before using
/// its values. It copies only if it has to.
Tensor aligned(const Tensor& view);

/// Writes fp32 tensors one at a time, so that they need not all exist at once.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    std::vector<int64_t> shape;

    int64_t bytes() const;
  };

  SafetensorsWriter(const Path& path, std::vector<Entry> entries);

  /// The next entry's values, from any device. After the last, the file is on the disk.
  void write(const Tensor& values);

 private:
  OutputFile file_;
  std::vector<Entry> entries_;
  size_t written_ = 0;
};

}  // namespace lambent::io
