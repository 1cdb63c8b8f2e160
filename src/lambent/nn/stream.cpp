#include "lambent/nn/stream.h"

#include "lambent/ops/norm.h"
#include "lambent/ops/slices.h"
#include "lambent/tensor/autograd.h"

namespace lambent::nn {

void Stream::add(Tensor next, ops::Dropout next_dropout) {
  settled();
  branch = std::move(next);
  dropout = std::move(next_dropout);
}

const Tensor& Stream::settled() {
  if (!branch.defined()) return sum;
  const ops::NormOptions only_add{.dropout = dropout, .dtype = at::kFloat, .normalises = false};
  *this = {.sum = ops::norm(branch, sum, {}, {}, only_add).out};
  return sum;
}

void Stream::keep(const Tensor& rows) { sum = ops::select_rows(settled(), rows); }

Stream recompute(const std::function<Stream(Stream)>& block, const Stream& x) {
  const auto pending = std::make_shared<ops::Dropout>();
  const auto run = [block, pending, dropout = x.dropout](const Tensors& inputs) {
    const Stream y = block({inputs[0], inputs[1], dropout});
    *pending = y.dropout;
    return y.branch.defined() ? Tensors{y.sum, y.branch} : Tensors{y.sum};
  };
  Tensors outputs = ops::recompute(run, {x.sum, x.branch});
  outputs.resize(2);
  return {outputs[0], outputs[1], *pending};
}

}  // namespace lambent::nn
