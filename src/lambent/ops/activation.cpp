#include "lambent/ops/activation.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <array>

#include "lambent/base/error.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::ops {
namespace {

Tensor plain_function(const Tensor& x, Activation function) {
  if (function == Activation::relu) return x.relu();
  if (function == Activation::silu) return at::silu(x);
  return at::gelu(x, function == Activation::gelu_tanh ? "tanh" : "none");
}

Tensor plain_activate(const Tensor& x, const Tensor& bias, Activation function, bool gated) {
  const Tensor input = bias.defined() ? (x + bias).to(x.scalar_type()) : x;
  if (!gated) return plain_function(input, function);
  const Tensors halves = input.chunk(2, -1);
  return plain_function(halves[0], function) * halves[1];
}

}  // namespace

Activation activation_named(std::string_view name) {
  using enum Activation;
  static constexpr auto kNames = std::to_array<std::pair<std::string_view, Activation>>({
      {"gelu", gelu},
      {"gelu_tanh", gelu_tanh},
      {"gelu_new", gelu_tanh},
      {"gelu_fast", gelu_tanh},
      {"gelu_pytorch_tanh", gelu_tanh},
      {"relu", relu},
      {"silu", silu},
      {"swish", silu},
  });
  std::vector<std::string_view> known;
  for (const auto& [text, function] : kNames) {
    if (text == name) return function;
    known.push_back(text);
  }
  fail("the activation '", name, "' is not supported; use ", alternatives(known), ".");
}

Tensor activate(const Tensor& x, const Tensor& bias, Activation function, bool gated) {
  require(x.dim() > 0 && x.size(-1) > 0 && x.is_floating_point(),
          "activate: x must be floating-point and have features; got ", x.dtype(), x.sizes(), ".");
  const int64_t columns = x.size(-1);
  require(!gated || columns % 2 == 0, "activate: a gate needs an even width, not ", columns, ".");
  require(!bias.defined() || bias.sizes().equals({columns}),
          "activate: the bias must have the shape [", columns, "].");
  const kernels::Table* table = kernels_for({x, bias});
  if (table == nullptr) return plain_activate(x, bias, function, gated);

  const int64_t width = gated ? columns / 2 : columns;
  const auto arguments = [=](const Tensors& inputs, const Tensor& out) {
    return kernels::Activate{inputs[0].numel() / columns,
                             width,
                             function,
                             gated,
                             array(inputs[0]),
                             array(inputs[1]),
                             array(out)};
  };
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = width;
  const Tensors inputs{dense(x), dense(bias)};
  const Tensor out = pooled_empty(sizes, x.options());
  table->activate(arguments(inputs, out));

  const auto backward = [=](const Tensors& saved, const Tensors& given) {
    const Tensor of_out = dense(given[0]);
    Tensors result{pooled_empty(saved[0].sizes(), saved[0].options()),
                   saved[1].defined() ? pooled_empty({columns}, saved[1].options()) : Tensor()};
    table->activate_backward(arguments(saved, {}),
                             {array(of_out), array(result[0]), array(result[1])});
    return result;
  };
  return attach_backward({x, bias}, {out}, inputs, backward)[0];
}

}  // namespace lambent::ops
