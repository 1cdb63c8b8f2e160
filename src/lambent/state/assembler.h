#pragma once

#include "lambent/state/store.h"

namespace lambent {

/// Puts logical tensors together from the pieces that the ranks hold, one for each rank at a time.
/// All ranks construct it and call it together.
class Assembler {
 public:
  static constexpr int64_t kNone = -1;

  explicit Assembler(const Store& store);

  /// Rank r gets the tensor wanted[r], in its checkpoint shape. `values` has a flat tensor for each
  /// of the store's holdings. The result may be a view of one.
  Tensor gather(const std::vector<int64_t>& wanted, const Tensors& values) const;
  /// Every rank gets a copy.
  Tensor everywhere(size_t tensor, const Tensors& values) const;

  /// One field of each holding.
  Tensors field(Tensor Store::Holding::* member) const;

 private:
  const Store& store_;
  std::vector<std::vector<size_t>> mine_;                 // for each tensor, the counted holdings
  std::vector<std::vector<std::pair<size_t, Box>>> all_;  // for each tensor, by rank
};

}  // namespace lambent
