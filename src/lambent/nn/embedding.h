#pragma once

#include "lambent/state/store.h"

namespace lambent::nn {

struct EmbeddingOptions {
  std::string name;  ///< of the tensor
  int64_t rows = 0;
  int64_t width = 0;
  double deviation = 0.02;
  std::optional<int64_t> padding;  ///< a row that starts at zero and takes no gradient from here
  /// On a grid, a column holds its features of all rows, so that a lookup moves nothing. Otherwise
  /// it holds some rows whole, as a tied head needs them.
  bool by_features = false;
  std::vector<int64_t> shape;  ///< see LogicalTensor
};

class Embedding {
 public:
  Embedding(Store& store, const EmbeddingOptions& options);

  /// The rows for ids[tokens], in fp32.
  Tensor operator()(const Tensor& ids) const;

  Parameter weight() const { return weight_; }

 private:
  Group row_;  // the ranks that hold other rows
  Parameter weight_;
  Range rows_;                      // that this column holds
  std::optional<int64_t> padding_;  // among those
};

}  // namespace lambent::nn
