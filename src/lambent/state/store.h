#pragma once

#include <array>
#include <functional>

#include "lambent/mesh/mesh.h"
#include "lambent/state/bucket.h"
#include "lambent/state/placement.h"

namespace lambent {

class Store;

/// Writes a gradient into `target`, or adds it there if `accumulate`. The target is fp32.
using GradientWork = std::function<void(const Tensor& target, bool accumulate)>;

/// A layer's handle on a weight. The layer fetches the weight each time it needs it, keeps it no
/// longer, and hands back the gradient as work, so the store alone decides where they live. These
/// calls may be collectives: all ranks make them in the same order, whatever their data.
class Parameter {
 public:
  Parameter() = default;
  Parameter(Store& store, size_t index) : store_(&store), index_(index) {}

  explicit operator bool() const { return store_ != nullptr; }

  /// A matrix in the store's compute type, or an fp32 vector.
  Tensor acquire() const;
  /// Once in each backward pass, and once more for each tied().
  void add_gradient(const GradientWork& work) const;
  void add_gradient(const Tensor& gradient) const;
  /// The same weight, for a second layer.
  Parameter tied() const;

  /// acquire(), as a tensor whose gradient autograd brings here. Undefined for an empty handle.
  Tensor tracked() const;
  /// A stand-in among an operation's inputs, so that autograd calls its backward.
  const Tensor& anchor() const;
  const Mesh& mesh() const;

 private:
  friend class Store;

  Store* store_ = nullptr;
  size_t index_ = 0;
};

/// Owns a model's parameters: fp32 weights, their copies for compute, and fp32 gradients. Layers
/// declare their column's share of each; the store spreads that over the other axes of the mesh.
class Store {
 public:
  /// What this rank's optimizer updates: flat tensors that hold one piece.
  struct Holding {
    Piece piece;
    Tensor weight, gradient;
    Tensor copy;   ///< for compute; undefined where that uses `weight` itself
    bool counted;  ///< in norms and saved files; true on one of the ranks that hold this piece
  };

  struct Options {
    at::Device device = at::kCPU;
    at::ScalarType dtype = at::kFloat;  ///< of matrices, for compute
    bool trains = true;                 ///< otherwise only the compute form is kept
  };

  /// A forward pass on one micro-batch, with its backward pass if it `trains`.
  struct Pass {
    bool trains = false;
    bool first = true, last = true;  ///< of its step
  };

  explicit Store(const Options& options, Mesh mesh = {});
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  const Options& options() const { return options_; }
  const Mesh& mesh() const { return mesh_; }

  size_t add_tensor(LogicalTensor tensor);
  /// A parameter made of these boxes, which are equally wide, one below the other.
  Parameter declare(std::vector<Piece> pieces);
  /// A parameter that is this column's even share of a tensor's rows.
  Parameter declare(const LogicalTensor& tensor);
  /// Ends the declarations. A second call does nothing.
  void allocate();

  const std::vector<LogicalTensor>& tensors() const { return tensors_; }
  const std::vector<Holding>& holdings() const { return holdings_; }
  /// Whether any holding is less than its whole tensor, on any rank.
  bool splits_tensors() const;

  /// Where a parameter lies, for a caller that drives the buckets itself.
  struct Place {
    Bucket* bucket;
    Range range;
  };
  Place place_of(const Parameter& parameter);

  /// Sets every weight from values(piece), which is [rows, columns].
  void fill(const std::function<Tensor(const Piece&)>& values);
  /// Instead of fill(), for inference on one grid rank: computes on `values` themselves, one for
  /// each tensor, in whatever types they have. No parameter may join several tensors.
  void borrow(const Tensors& values);
  /// Call after changing the holdings' weights and copies.
  void publish();

  void begin(const Pass& pass);
  /// After a step's last pass, the holdings' gradients are summed over its passes and the ranks.
  void end();
  /// Instead of end(), for a pass that `pulse` broke off on all ranks.
  void abandon();

  /// Called before each fetch of a matrix, when the weights are whole and all ranks are at the
  /// same point. It may throw.
  std::function<void()> pulse;

 private:
  friend class Parameter;

  struct Entry {
    std::vector<Piece> pieces;
    std::vector<int64_t> shape;
    int64_t size = 0;
    int64_t uses = 1, given = 0;  // gradients in a pass
    size_t bundle = 0;
    int64_t offset = 0;
    Tensor borrowed;

    bool vector() const { return shape.size() == 1; }
    Tensor in(const Tensor& flat) const { return flat.narrow(0, offset, size).view(shape); }
  };

  struct Bundle {
    Bucket bucket;
    std::vector<size_t> entries;
    int64_t missing = 0;  // gradients in this pass
  };

  at::ScalarType compute_type(const Entry& entry) const;
  void add_bundle(std::vector<size_t> entries);
  void move_to(size_t bundle);
  void reduce(Bucket& bucket);

  Options options_;
  Mesh mesh_;
  Tensor anchor_;
  std::vector<LogicalTensor> tensors_;
  std::vector<Entry> entries_;
  std::deque<Bundle> bundles_;
  std::vector<Holding> holdings_;

  Pass pass_;
  /// The gathered buckets in the order of use: in this pass, and in the last of each kind, which
  /// tells what to prefetch.
  std::vector<size_t> trail_;
  std::array<std::vector<size_t>, 2> trails_;
  std::vector<Bucket*> reducing_;
};

}  // namespace lambent
