#pragma once

// Activations on a grid of R x C ranks are [tokens / R, width / C], and `row` below is the C ranks
// that share some tokens. A product needs all features of a token in one place, so tokens travel
// along the row in panels, each while the one before is multiplied. A row of one moves nothing.
//
// Only a layer's narrow side moves: an expanding product gathers its input, and a contracting one
// scatters its output. Each is the other's backward pass.

#include "lambent/mesh/group.h"

namespace lambent::parallel {

/// The same cut of some tokens on every rank of the row. There is always at least one.
class Panels {
 public:
  Panels(int64_t tokens, const Group& row);

  int64_t count() const { return count_; }
  Range operator[](int64_t panel) const { return even_part(tokens_, count_, panel); }
  /// A panel's rows of x.
  Tensor of(const Tensor& x, int64_t panel) const;

 private:
  int64_t tokens_, count_;
};

/// From x[tokens, this rank's features] to panels of [tokens, width].
class PanelGather : public Panels {
 public:
  /// The first panel sets off at once.
  PanelGather(Tensor x, int64_t width, Group row);

  /// Each in turn.
  Tensor take(int64_t panel);

 private:
  void send(int64_t panel);

  Tensor x_;
  int64_t width_;
  Group row_;
  Tensor blocks_;
  Transfer transfer_;
};

/// From each rank's panels of [tokens, width] to their sum, as [tokens, this rank's features].
class PanelSum : public Panels {
 public:
  PanelSum(int64_t tokens, int64_t width, const at::TensorOptions& options, Group row);

  /// Has fill(target) write this rank's term of a panel. Each in turn.
  void add(int64_t panel, const std::function<void(const Tensor&)>& fill);
  Tensor finish();

 private:
  int64_t width_;
  Group row_;
  Tensor out_;
  Transfer transfer_;
};

// The rest is outside autograd, and takes matrices of one type.

/// y[tokens, n] = gathered(x) b[width, n] + bias[n].
Tensor expand(const Tensor& x, const Tensor& b, const Tensor& bias, const Group& row);

/// This rank's features of the row's sum of x[tokens, k] b[k, width], plus its part of a bias.
Tensor contract(const Tensor& x, const Tensor& b, const Tensor& bias, const Group& row);

/// target[n, width] = of_y[tokens, n]' gathered(x): the weight gradient of an expanding layer.
void expansion_gradient(const Tensor& target, bool accumulate, const Tensor& of_y, PanelGather& x);

/// Differentiable: all `width` features of a vector or a matrix, for something small.
Tensor gather_features(const Tensor& x, int64_t width, const Group& row);

}  // namespace lambent::parallel
