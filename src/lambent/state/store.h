#pragma once

#include <functional>

#include "lambent/state/placement.h"

namespace lambent {

class Store;

/// Writes a gradient into `target`, or adds it there if `accumulate`. The target is fp32.
using GradientWork = std::function<void(const Tensor& target, bool accumulate)>;

/// A layer's handle on a weight. The layer fetches the weight each time it needs it, keeps it no
/// longer, and hands back the gradient as work, so the store alone decides where they live.
class Parameter {
 public:
  Parameter() = default;
  Parameter(Store& store, size_t index) : store_(&store), index_(index) {}

  explicit operator bool() const { return store_ != nullptr; }

  /// A matrix in the store's compute type, or an fp32 vector.
  Tensor acquire() const;
  void add_gradient(const GradientWork& work) const;
  void add_gradient(const Tensor& gradient) const;

  /// acquire(), as a tensor whose gradient autograd brings here. Undefined for an empty handle.
  Tensor tracked() const;
  /// A stand-in among an operation's inputs, so that autograd calls its backward.
  const Tensor& anchor() const;

 private:
  Store* store_ = nullptr;
  size_t index_ = 0;
};

/// Owns a model's parameters: fp32 weights, their copies for compute, and fp32 gradients.
class Store {
 public:
  /// What the optimizer updates: flat tensors that hold one piece.
  struct Holding {
    Piece piece;
    Tensor weight, gradient;
    Tensor copy;  ///< for compute; undefined where that uses `weight` itself
  };

  struct Options {
    at::Device device = at::kCPU;
    at::ScalarType dtype = at::kFloat;  ///< of matrices, for compute
    bool trains = true;                 ///< otherwise only the compute form is kept
  };

  explicit Store(const Options& options);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  const Options& options() const { return options_; }

  size_t add_tensor(LogicalTensor tensor);
  /// A parameter made of these boxes, which are equally wide, one below the other.
  Parameter declare(std::vector<Piece> pieces);
  /// A parameter that is one whole tensor.
  Parameter declare(const LogicalTensor& tensor);

  const std::vector<LogicalTensor>& tensors() const { return tensors_; }
  const std::vector<Holding>& holdings() const { return holdings_; }

  /// Sets every weight from values(piece), which is [rows, columns].
  void fill(const std::function<Tensor(const Piece&)>& values);

  /// Puts a logical tensor together, in its checkpoint shape, from one field of the holdings.
  Tensor assemble(size_t tensor, Tensor Holding::* field) const;

  /// The next gradient of each parameter replaces the old one.
  void begin_step();

 private:
  friend class Parameter;

  struct Entry {
    Tensor compute, gradient;
    bool has_gradient = false;
  };

  Options options_;
  Tensor anchor_;
  std::vector<LogicalTensor> tensors_;
  std::vector<Entry> entries_;
  std::vector<Holding> holdings_;
};

}  // namespace lambent
