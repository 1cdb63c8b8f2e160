#pragma once

#include "lambent/nn/linear.h"
#include "lambent/ops/activation.h"

namespace lambent::nn {

struct MlpOptions {
  LinearOptions input;  ///< with two outputs, the first gates the second
  LinearOptions output;
  ops::Activation activation = ops::Activation::gelu;
};

class Mlp {
 public:
  Mlp(Store& store, const MlpOptions& options)
      : input_(store, options.input),
        output_(store, options.output, Linear::kContracts),
        activation_(options.activation),
        gated_(options.input.outputs.size() == 2) {}

  Tensor operator()(const Tensor& x) const {
    const Tensor hidden = input_.without_bias(x);
    return output_(ops::activate(hidden, input_.bias(), activation_, gated_));
  }

 private:
  Linear input_, output_;
  ops::Activation activation_;
  bool gated_;
};

}  // namespace lambent::nn
