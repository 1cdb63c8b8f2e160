#include "lambent/nn/modulated.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/pow.h>
#include <c10/util/accumulate.h>

#include <cmath>

namespace lambent::nn {

Tensor GatedStream::settle(const Tensor& weight, const Tensor& bias, ops::NormOptions options) {
  options.segments = segments_;
  const auto [out, sum] = branch_.defined() ? ops::norm(branch_, sum_, weight, bias, options, gate_)
                                            : ops::norm(sum_, {}, weight, bias, options);
  sum_ = sum;
  branch_ = gate_ = Tensor();
  return out;
}

void GatedStream::add(Tensor branch, Tensor gate) {
  value();
  branch_ = std::move(branch);
  gate_ = std::move(gate);
}

const Tensor& GatedStream::value() {
  if (branch_.defined()) as(branch_.scalar_type());
  return sum_;
}

Tensor GatedStream::as(at::ScalarType dtype) {
  return settle({}, {}, {.dtype = dtype, .normalises = false});
}

Tensor GatedStream::normalised(const Tensor& weight, const Tensor& bias, double eps,
                               at::ScalarType dtype) {
  return settle(weight, bias, {.eps = eps, .dtype = dtype});
}

ModulatedNorm::ModulatedNorm(Store& store, const std::string& name, int64_t width,
                             const NormOptions& options)
    : eps_(options.eps), dtype_(store.options().dtype) {
  if (!options.affine) return;
  weight_ = store.declare({.name = name + ".weight", .rows = width, .vector = true, .mean = 1});
  bias_ = store.declare({.name = name + ".bias", .rows = width, .vector = true});
}

Tensor ModulatedNorm::operator()(GatedStream& x, const Tensor& scale, const Tensor& shift) const {
  if (!scale.defined()) return x.normalised(weight_.tracked(), bias_.tracked(), eps_, dtype_);
  const Tensor gain = scale + 1;
  if (!weight_) return x.normalised(gain, shift, eps_, dtype_);
  return x.normalised(gain * weight_.tracked(), gain * bias_.tracked() + shift, eps_, dtype_);
}

Tensor ModulatedNorm::in_fp32(GatedStream& x) const {
  return x.normalised(weight_.tracked(), bias_.tracked(), eps_, at::kFloat);
}

ModulationTable::ModulationTable(Store& store, const std::string& name, std::vector<int64_t> shape)
    : table_(store.declare({.name = name,
                            .rows = c10::multiply_integers(shape),
                            .vector = true,
                            .shape = shape,
                            .deviation = 1 / std::sqrt(static_cast<float>(shape.back()))})) {}

Tensors ModulationTable::operator()(const Tensor& from_timestep) const {
  return (table_.tracked().view({-1, from_timestep.size(2)}) + from_timestep).unbind(1);
}

Tensor sinusoids(const Tensor& positions, int64_t width) {
  const int64_t half = width / 2;
  const Tensor wide = positions.to(at::kDouble);
  const Tensor angles = wide.outer(at::pow(1e-4, at::arange(half, wide.options()) / half));
  return at::cat({angles.sin(), angles.cos()}, 1).to(at::kFloat);
}

Tensor timestep_sinusoids(const Tensor& timesteps, int64_t width) {
  return sinusoids(timesteps, width).roll(width / 2, 1);
}

}  // namespace lambent::nn
