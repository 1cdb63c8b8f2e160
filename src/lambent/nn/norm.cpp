#include "lambent/nn/norm.h"

#include "lambent/ops/norm.h"
#include "lambent/parallel/grid.h"

namespace lambent::nn {

Norm::Norm(Store& store, const std::string& name, int64_t width, const NormOptions& options)
    : options_(options), dtype_(store.options().dtype), row_(&store.mesh().columns), width_(width) {
  if (!options.affine) return;
  weight_ = store.declare({.name = name + ".weight", .rows = width, .vector = true, .mean = 1});
  if (options.centred)
    bias_ = store.declare({.name = name + ".bias", .rows = width, .vector = true});
}

Tensor Norm::apply(Stream& x, at::ScalarType dtype) const {
  if (!x.branch.defined()) x = {.branch = x.sum};
  const auto [out, sum] = ops::norm(x.branch, x.sum, weight_.tracked(), bias_.tracked(),
                                    {.centred = options_.centred,
                                     .eps = options_.eps,
                                     .dropout = x.dropout,
                                     .dtype = dtype,
                                     .group = row_,
                                     .width = width_});
  x = {.sum = sum};
  return out;
}

Tensor Norm::operator()(Stream& x) const { return apply(x, dtype_); }

void Norm::replace(Stream& x) const { x = {.sum = apply(x, at::kFloat)}; }

Tensor Norm::each_head(const Tensor& x) const {
  const Tensor weight = parallel::gather_features(weight_.tracked(), width_, *row_);
  const Tensor bias = parallel::gather_features(bias_.tracked(), width_, *row_);
  return ops::norm(x, {}, weight, bias, {.centred = options_.centred, .eps = options_.eps}).out;
}

}  // namespace lambent::nn
