#include "lambent/nn/linear.h"

#include <cmath>

#include "lambent/ops/matmul.h"
#include "lambent/parallel/grid.h"
#include "lambent/tensor/autograd.h"

namespace lambent::nn {
namespace {

/// `form` is what the modules' tensors share, and its name their suffix. This column holds its
/// share of each output, or with `by_inputs` of the inputs.
Parameter declare_stacked(Store& store, const std::vector<LinearOptions::Output>& outputs,
                          const LogicalTensor& form, bool by_inputs = false) {
  const Group& row = store.mesh().columns;
  std::vector<Piece> pieces;
  for (auto first = outputs.begin(); first != outputs.end();) {
    LogicalTensor tensor = form;
    tensor.name = first->name + form.name;
    const size_t index = store.tensors().size();
    for (const std::string& name = first->name; first != outputs.end() && first->name == name;
         ++first) {
      const Range mine = by_inputs ? Range{0, first->width} : row.part_of(first->width);
      const Range rows{tensor.rows + mine.begin, tensor.rows + mine.end};
      if (row.alone() && tensor.rows > 0) {
        pieces.back().box.rows.end = rows.end;
      } else {
        pieces.push_back(
            {index, {rows, by_inputs ? row.part_of(form.columns) : Range{0, form.columns}}});
      }
      tensor.rows += first->width;
    }
    store.add_tensor(tensor);
  }
  return store.declare(std::move(pieces));
}

/// Each of these hands the weight's gradient to the store, and returns that of x.
Tensor expansion_backward(Parameter weight, const Tensor& x, const Tensor& of_y) {
  const Group& row = weight.mesh().columns;
  const Tensor of_x = parallel::contract(of_y, weight.acquire(), {}, row);
  weight.add_gradient([=](const Tensor& target, bool accumulate) {
    parallel::PanelGather panels(x, target.size(1), row);
    parallel::expansion_gradient(target, accumulate, of_y, panels);
  });
  return of_x;
}

Tensor contraction_backward(Parameter weight, const Tensor& x, const Tensor& of_y) {
  const Tensor w = weight.acquire();
  Tensor of_x = pooled_empty(x.sizes(), x.options());
  if (weight.defers()) {
    const Tensor whole = parallel::gather_features(of_y, w.size(0), weight.mesh().columns);
    ops::matmul_into(of_x, whole, w);
    weight.add_gradient([=](const Tensor& target, bool accumulate) {
      ops::matmul_into(target, whole.t(), x, accumulate);
    });
    return of_x;
  }
  weight.add_gradient([=, row = weight.mesh().columns](const Tensor& target, bool accumulate) {
    parallel::PanelGather panels(of_y, w.size(0), row);  // once, for both products
    for (int64_t i = 0; i < panels.count(); ++i) {
      const Tensor whole = panels.take(i);
      ops::matmul_into(panels.of(of_x, i), whole, w);
      ops::matmul_into(target, whole.t(), panels.of(x, i), accumulate || i > 0);
    }
  });
  return of_x;
}

}  // namespace

LinearOptions plain_linear(const std::string& name, int64_t inputs, int64_t outputs, bool bias) {
  return {.outputs = {{name, outputs}},
          .inputs = inputs,
          .bias = bias,
          .deviation = std::sqrt(2 / static_cast<double>(inputs + outputs))};
}

Linear::Linear(Store& store, const LinearOptions& options, Form form)
    : form_(form),
      weight_(declare_stacked(store, options.outputs,
                              {.name = ".weight",
                               .columns = options.inputs,
                               .transposed = options.transposed,
                               .shape = options.shape,
                               .deviation = static_cast<float>(options.deviation)},
                              form == kContracts)) {
  if (options.bias)
    bias_ = declare_stacked(store, options.outputs, {.name = ".bias", .vector = true});
  for (int64_t first = 0; const LinearOptions::Output& output : options.outputs) {
    const int64_t end = first + store.mesh().columns.part_of(output.width).size();
    if (output.inert_bias) inert_ = {first, end};
    first = end;
  }
}

Tensor Linear::apply(const Tensor& x, Parameter bias) const {
  const Tensor weights = weight_.acquire();
  const Tensor input = dense(x, weights.scalar_type());
  const bool expands = form_ == kExpands;
  const auto backward = [weight = weight_, bias, expands, inert = inert_](const Tensors& saved,
                                                                          const Tensors& given) {
    const Tensor of_x =
        (expands ? expansion_backward : contraction_backward)(weight, saved[0], given[0]);
    if (bias) {
      const Tensor of_bias = ops::sum_rows(given[0]);
      of_bias.slice(0, inert.begin, inert.end).zero_();
      bias.add_gradient(of_bias);
    }
    return Tensors{of_x};
  };
  const Tensor y = (expands ? parallel::expand : parallel::contract)(
      input.detach(), weights.t(), bias.acquire(), weight_.mesh().columns);
  return ops::attach_backward({x, weight_.anchor()}, {y}, {input}, backward)[0];
}

}  // namespace lambent::nn
