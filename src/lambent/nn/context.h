#pragma once

#include <map>

#include "lambent/nn/batch.h"
#include "lambent/nn/rotary.h"

namespace lambent::nn {

/// The keys and values of one sequence so far, for each attention layer.
class KeyValueCache {
 public:
  explicit KeyValueCache(int64_t capacity) : capacity_(capacity) {}

  /// Appends k and v, [1, heads, tokens, width], and returns all that the layer now has.
  std::pair<Tensor, Tensor> extend(const void* layer, const Tensor& k, const Tensor& v);

 private:
  struct Entry {
    Tensor keys, values;
    int64_t length = 0;
  };

  int64_t capacity_;
  std::map<const void*, Entry> layers_;
};

/// What layers need to know about the tokens that pass through them.
struct Context {
  Batch batch;
  Angles angles;  ///< undefined without rotary positions
  KeyValueCache* cache = nullptr;
};

}  // namespace lambent::nn
