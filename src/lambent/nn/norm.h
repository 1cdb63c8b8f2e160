#pragma once

#include "lambent/nn/stream.h"
#include "lambent/state/store.h"

namespace lambent::nn {

struct NormOptions {
  bool centred = true;  ///< layer norm, with a bias; otherwise RMS norm
  double eps = 1e-5;
  bool affine = true;
};

class Norm {
 public:
  Norm(Store& store, const std::string& name, int64_t width, const NormOptions& options);

  /// Settles the stream, and returns it normalised, in the compute type.
  Tensor operator()(Stream& x) const;
  /// Replaces the stream by its normalised value, as post-norm models do.
  void replace(Stream& x) const;
  /// For x[..., width], whose last dim is whole on every rank.
  Tensor each_head(const Tensor& x) const;

 private:
  Tensor apply(Stream& x, at::ScalarType dtype) const;

  NormOptions options_;
  at::ScalarType dtype_;
  const Group* row_;
  int64_t width_;
  Parameter weight_, bias_;
};

}  // namespace lambent::nn
