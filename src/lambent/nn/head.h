#pragma once

#include "lambent/nn/batch.h"
#include "lambent/state/store.h"

namespace lambent::nn {

/// The map from features to classes, fused with the loss.
class Head {
 public:
  Head() = default;
  /// The weight is [classes, width], and may be an embedding's. The bias is optional.
  Head(Parameter weight, Parameter bias, int64_t classes)
      : weight_(weight), bias_(bias), classes_(classes) {}

  struct Score {
    Tensor totals;    ///< fp64: the summed loss, the correct predictions, the labels, the tokens
    Tensor gradient;  ///< of the summed loss, for x
  };

  /// Scores x[labelled tokens, width]. If autograd is recording x, this is also the
  /// start of the backward pass: the weight's gradient goes to the store, and the caller carries on
  /// from `gradient`.
  Score score(const Tensor& x, const Batch& batch) const;

  /// In fp32. For sampling.
  Tensor logits(const Tensor& x) const;

 private:
  Parameter weight_, bias_;
  int64_t classes_ = 0;
};

}  // namespace lambent::nn
