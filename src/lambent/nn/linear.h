#pragma once

#include "lambent/state/store.h"

namespace lambent::nn {

struct LinearOptions {
  struct Output {
    std::string name;  ///< of the module in checkpoints
    int64_t width;
    /// The loss cannot depend on its bias, whose gradient is then zero and not rounding noise.
    bool inert_bias = false;
  };
  /// Several modules with one input run as one product. Neighbours of one name are one module.
  std::vector<Output> outputs;
  int64_t inputs = 0;
  bool bias = false;
  bool transposed = false;
  double deviation = 0.02;
  std::vector<int64_t> shape;  ///< see LogicalTensor
};

/// One module, whose initial weights keep the variance of what passes through.
LinearOptions plain_linear(const std::string& name, int64_t inputs, int64_t outputs,
                           bool bias = true);

/// y[tokens, outputs] = x[tokens, inputs] w' + bias, in the store's compute type.
class Linear {
 public:
  /// On a grid, x and y are both split by features. What travels is the input of a layer that
  /// expands, and the output of one that contracts.
  enum Form : uint8_t { kExpands, kContracts };

  Linear(Store& store, const LinearOptions& options, Form form = kExpands);

  Tensor operator()(const Tensor& x) const { return apply(x, bias_); }

  /// For a next operation that adds the bias in passing.
  Tensor without_bias(const Tensor& x) const { return apply(x, {}); }
  Tensor bias() const { return bias_.tracked(); }

 private:
  Tensor apply(const Tensor& x, Parameter bias) const;

  Form form_;
  Parameter weight_, bias_;
  Range inert_;  // of the bias
};

}  // namespace lambent::nn
