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

/// Which ranks share a bucket, and at what stage of ZeRO; see Sharding.
struct ShardingRule {
  enum Ranks : uint8_t { kAlone, kRows, kReplicas, kHolders };
  Ranks parts, replicas;
  int64_t stage;

  ShardingRule(const Layout& layout, bool vectors, bool offloads);
};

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
  /// Once in each backward pass, and once more if it is tied. If the pass defers(), the work is
  /// done later, so it must hold all that it needs.
  void add_gradient(const GradientWork& work) const;
  void add_gradient(const Tensor& gradient) const;
  bool defers() const;
  /// This weight, for the head on the last stage, whose gradient is never deferred. If `tied`, it
  /// is also the first stage's embedding.
  Parameter for_head(bool tied) const;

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
    std::shared_ptr<Pager> pager;       ///< to offload all but the vectors
    bool casts_on_gather = false;       ///< under ZeRO-3: less memory, and a cast in every pass
  };

  /// A stretch of work on one micro-batch.
  enum Pass : uint8_t { kForward, kBackward, kScore };
  using Deferred = std::vector<std::pair<Parameter, GradientWork>>;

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
  /// What is declared from now on lives here, or only on another stage of the pipeline.
  void declare_here(bool here) { here_ = here; }

  /// The buckets that the declarations make, without their memory.
  struct Outline {
    struct Array {
      int64_t elements = 0;
      at::ScalarType dtype;
      bool vectors = false;
      bool twin = false;  ///< the other end of the pipeline has it too
      std::vector<size_t> parameters;
    };
    std::vector<Array> buckets;
  };
  Outline outline() const;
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

  /// Starts a step of so many backward passes.
  void expect_gradients(int64_t passes);
  void begin(Pass pass, bool defers = false);
  Deferred end();
  /// After each backward pass, in their order, with what it deferred. After the step's last, the
  /// holdings' gradients are summed over its passes and the ranks.
  void complete_gradients(Deferred deferred);
  /// For a pass that `pulse` broke off on all ranks.
  void abandon();

  /// Holdings, and views of them, may be touched only while they are pinned.
  [[nodiscard]] Pager::Pin pin(const Tensors& tensors, Pager::Access access) const {
    return Pager::pin(options_.pager.get(), tensors, access);
  }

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
    bool here = true;
    bool apart = false;  // the head's, on a pipeline: a bucket to itself
    bool twin = false;
    Tensor borrowed;

    bool vector() const { return shape.size() == 1; }
    Tensor in(const Tensor& flat) const { return flat.narrow(0, offset, size).view(shape); }
  };

  struct Bundle {
    Bucket bucket;
    std::vector<size_t> entries;
    int64_t missing = 0;  // gradients in this pass
    int64_t passes = 0;   // complete in this step
  };

  at::ScalarType compute_type(const Entry& entry) const;
  void add_bundle(const Outline::Array& array);
  void take_gradient(Entry& entry, const GradientWork& work);
  void await_gradients(Bundle& bundle);
  void move_to(size_t bundle);
  void reduce(Bundle& bundle);
  void finish_reductions();

  Options options_;
  Mesh mesh_;
  Tensor anchor_;
  std::vector<LogicalTensor> tensors_;
  std::vector<Entry> entries_;
  std::deque<Bundle> bundles_;
  std::vector<Holding> holdings_;

  bool here_ = true;
  Pass pass_ = kForward;
  int64_t passes_ = 0, completed_ = 0;  // backward passes in this step
  std::optional<Deferred> deferred_;
  /// The gathered buckets in the order of use: in this pass, and in the last of each kind, which
  /// tells what to prefetch.
  std::vector<size_t> trail_;
  std::array<std::vector<size_t>, 3> trails_;
  std::vector<Bucket*> reducing_;
};

}  // namespace lambent
