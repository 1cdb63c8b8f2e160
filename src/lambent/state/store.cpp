#include "lambent/state/store.h"

#include <ATen/ops/zeros.h>

#include "lambent/ops/autograd.h"

namespace lambent {

Tensor Parameter::acquire() const {
  return store_ != nullptr ? store_->entries_[index_].compute : Tensor();
}

void Parameter::add_gradient(const GradientWork& work) const {
  Store::Entry& entry = store_->entries_[index_];
  work(entry.gradient, std::exchange(entry.has_gradient, true));
}

void Parameter::add_gradient(const Tensor& gradient) const {
  add_gradient([&](const Tensor& target, bool accumulate) {
    accumulate ? target.add_(gradient) : target.copy_(gradient);
  });
}

Tensor Parameter::tracked() const {
  if (store_ == nullptr) return {};
  const auto backward = [*this](const Tensors& /*saved*/, const Tensors& given) {
    add_gradient(given[0]);
    return Tensors{};
  };
  return ops::attach_backward({anchor()}, {acquire().detach()}, {}, backward)[0];
}

const Tensor& Parameter::anchor() const { return store_->anchor_; }

Store::Store(const Options& options)
    : options_(options), anchor_(at::zeros({}, options.device).requires_grad_(options.trains)) {}

size_t Store::add_tensor(LogicalTensor tensor) {
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

Parameter Store::declare(const LogicalTensor& tensor) {
  return declare({{add_tensor(tensor), {{0, tensor.rows}, {0, tensor.columns}}}});
}

Parameter Store::declare(std::vector<Piece> pieces) {
  int64_t size = 0;
  for (Piece& piece : pieces) piece.offset = std::exchange(size, size + piece.box.size());
  const bool vector = tensors_[pieces[0].tensor].vector;
  const auto flat = [&](at::ScalarType dtype) {
    return pooled_empty({size}, at::device(options_.device).dtype(dtype));
  };
  const Tensor compute = flat(vector ? at::kFloat : options_.dtype);
  const bool copies = options_.trains && compute.scalar_type() != at::kFloat;
  const Tensor weight = copies ? flat(at::kFloat) : compute;
  const Tensor gradient = options_.trains ? flat(at::kFloat) : Tensor();
  for (const Piece& piece : pieces) {
    const auto part = [&](const Tensor& x) { return x.defined() ? piece.in(x).flatten() : x; };
    holdings_.push_back({piece, part(weight), part(gradient), copies ? part(compute) : Tensor()});
  }
  const auto shaped = [&](const Tensor& x) {
    return vector || !x.defined() ? x : x.view({-1, pieces[0].box.columns.size()});
  };
  entries_.push_back({shaped(compute), shaped(gradient)});
  return {*this, entries_.size() - 1};
}

void Store::fill(const std::function<Tensor(const Piece&)>& values) {
  for (const Holding& holding : holdings_) {
    const Tensor source = values(holding.piece);
    holding.weight.view(source.sizes()).copy_(source);
    if (holding.copy.defined()) holding.copy.copy_(holding.weight);
  }
}

Tensor Store::assemble(size_t tensor, Tensor Holding::* field) const {
  const LogicalTensor& logical = tensors_[tensor];
  const Tensor whole =
      pooled_empty({logical.rows, logical.columns}, at::device(options_.device).dtype(at::kFloat));
  for (const Holding& holding : holdings_) {
    if (holding.piece.tensor != tensor) continue;
    const Tensor target = holding.piece.box.of(whole);
    target.copy_((holding.*field).view(target.sizes()));
  }
  return logical.to_checkpoint(whole);
}

void Store::begin_step() {
  for (Entry& entry : entries_) entry.has_gradient = false;
}

}  // namespace lambent
