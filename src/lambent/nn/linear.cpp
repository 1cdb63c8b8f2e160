#include "lambent/nn/linear.h"

#include "lambent/ops/autograd.h"
#include "lambent/ops/matmul.h"

namespace lambent::nn {
namespace {

/// `form` is what the modules' tensors share, and its name their suffix.
Parameter declare_stacked(Store& store, const std::vector<LinearOptions::Output>& outputs,
                          const LogicalTensor& form) {
  std::vector<Piece> pieces;
  for (auto first = outputs.begin(); first != outputs.end();) {
    LogicalTensor tensor = form;
    tensor.name = first->name + form.name;
    auto next = first;
    for (; next != outputs.end() && next->name == first->name; ++next) tensor.rows += next->width;
    pieces.push_back({store.add_tensor(tensor), {{0, tensor.rows}, {0, tensor.columns}}});
    first = next;
  }
  return store.declare(std::move(pieces));
}

}  // namespace

Linear::Linear(Store& store, const LinearOptions& options)
    : weight_(declare_stacked(store, options.outputs,
                              {.name = ".weight",
                               .columns = options.inputs,
                               .transposed = options.transposed,
                               .deviation = static_cast<float>(options.deviation)})) {
  if (options.bias)
    bias_ = declare_stacked(store, options.outputs, {.name = ".bias", .vector = true});
}

Tensor Linear::apply(const Tensor& x, Parameter bias) const {
  const Tensor weights = weight_.acquire();
  const Tensor input = dense(x, weights.scalar_type());
  const auto backward = [weight = weight_, bias](const Tensors& saved, const Tensors& given) {
    const Tensor& of_y = given[0];
    const Tensor of_x = ops::matmul(of_y, weight.acquire());
    weight.add_gradient([of_y, x = saved[0]](const Tensor& target, bool accumulate) {
      ops::matmul_into(target, of_y.t(), x, accumulate);
    });
    if (bias) bias.add_gradient(ops::sum_rows(of_y));
    return Tensors{of_x};
  };
  const Tensor y = ops::matmul(input, weights.t(), bias.acquire());
  return ops::attach_backward({x, weight_.anchor()}, {y}, {input}, backward)[0];
}

}  // namespace lambent::nn
