#pragma once

#include "lambent/state/store.h"

namespace lambent::nn {

struct EmbeddingOptions {
  std::string name;
  int64_t rows = 0;
  int64_t width = 0;
  double deviation = 0.02;
  std::optional<int64_t> padding;  ///< a row that starts at zero and takes no gradient from here
};

class Embedding {
 public:
  Embedding(Store& store, const EmbeddingOptions& options);

  /// The rows for ids[tokens], in fp32.
  Tensor operator()(const Tensor& ids) const;

  Parameter weight() const { return weight_; }

 private:
  Parameter weight_;
  Range rows_;                      // that this column holds
  std::optional<int64_t> padding_;  // among those
};

}  // namespace lambent::nn
