#pragma once

// The parts of a diffusion transformer that the timestep steers. Its shifts, scales and gates are
// fp32 [segments, width], where a segment is some consecutive tokens: a sample's, or its text's.

#include "lambent/nn/norm.h"
#include "lambent/ops/norm.h"

namespace lambent::nn {

/// The residual stream, [tokens, width]. The last gated addition is left to whatever reads it next,
/// which does it in the same pass.
class GatedStream {
 public:
  /// `segments` are their token counts.
  GatedStream(Tensor x, std::vector<int64_t> segments)
      : sum_(std::move(x)), segments_(std::move(segments)) {}

  /// Adds gate * branch. The gate may be undefined.
  void add(Tensor branch, Tensor gate = {});
  /// In fp32.
  const Tensor& value();
  Tensor as(at::ScalarType dtype);
  /// normalised(value()) * weight + bias, where both may be undefined, or for each segment.
  Tensor normalised(const Tensor& weight, const Tensor& bias, double eps, at::ScalarType dtype);

 private:
  Tensor settle(const Tensor& weight, const Tensor& bias, ops::NormOptions options);

  Tensor sum_, branch_, gate_;
  std::vector<int64_t> segments_;
};

/// A layer norm, and then x (1 + scale) + shift.
class ModulatedNorm {
 public:
  ModulatedNorm(Store& store, const std::string& name, int64_t width, const NormOptions& options);

  /// Without a scale and a shift it is the plain norm. The result has the store's compute type.
  Tensor operator()(GatedStream& x, const Tensor& scale = {}, const Tensor& shift = {}) const;
  Tensor in_fp32(GatedStream& x) const;

 private:
  double eps_;
  at::ScalarType dtype_;
  Parameter weight_, bias_;
};

/// A learned [count, width] that is added to what the timestep gives.
class ModulationTable {
 public:
  ModulationTable(Store& store, const std::string& name, std::vector<int64_t> shape);

  /// From [samples, count or 1, width] to `count` tensors of [samples, width].
  Tensors operator()(const Tensor& from_timestep) const;

 private:
  Parameter table_;
};

/// [positions, width] in fp32: sines, then cosines, of frequencies from 1 down towards 1 / 10,000.
Tensor sinusoids(const Tensor& positions, int64_t width);

/// The same with the cosines first, as timesteps have them.
Tensor timestep_sinusoids(const Tensor& timesteps, int64_t width);

}  // namespace lambent::nn
