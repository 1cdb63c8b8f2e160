#include "lambent/nn/context.h"

namespace lambent::nn {

std::pair<Tensor, Tensor> KeyValueCache::extend(const void* layer, const Tensor& k,
                                                const Tensor& v) {
  Entry& entry = layers_[layer];
  const auto append = [&](Tensor& all, const Tensor& more) {
    if (!all.defined())
      all = pooled_empty({1, more.size(1), capacity_, more.size(3)}, more.options());
    all.narrow(2, entry.length, more.size(2)).copy_(more);
    return all.narrow(2, 0, entry.length + more.size(2));
  };
  std::pair result{append(entry.keys, k), append(entry.values, v)};
  entry.length += k.size(2);
  return result;
}

}  // namespace lambent::nn
