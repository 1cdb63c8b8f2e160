#include "lambent/nn/norm.h"

#include "lambent/ops/norm.h"

namespace lambent::nn {

Norm::Norm(Store& store, const std::string& name, int64_t width, const NormOptions& options)
    : options_(options), dtype_(store.options().dtype) {
  if (!options.affine) return;
  weight_ = store.declare({.name = name + ".weight", .rows = width, .vector = true, .mean = 1});
  if (options.centred)
    bias_ = store.declare({.name = name + ".bias", .rows = width, .vector = true});
}

Tensor Norm::apply(Stream& x, at::ScalarType dtype) const {
  if (!x.branch.defined()) x = {.branch = x.sum};
  const auto [out, sum] = ops::norm(
      x.branch, x.sum, weight_.tracked(), bias_.tracked(),
      {.centred = options_.centred, .eps = options_.eps, .dropout = x.dropout, .dtype = dtype});
  x = {.sum = sum};
  return out;
}

Tensor Norm::operator()(Stream& x) const { return apply(x, dtype_); }

void Norm::replace(Stream& x) const { x = {.sum = apply(x, at::kFloat)}; }

Tensor Norm::operator()(const Tensor& x) const {
  Stream alone{.branch = x};
  return apply(alone, dtype_);
}

}  // namespace lambent::nn
