#pragma once

#include "lambent/base/system.h"
#include "lambent/engine/updater.h"
#include "lambent/state/assembler.h"
#include "lambent/state/broker.h"

namespace lambent {

/// A parameter of the caller's own model.
struct ModelParameter {
  std::string name;
  Tensor tensor;
  std::optional<size_t> group;  ///< of the optimizer; none if it is not trained
};

struct BoostOptions {
  int64_t zero = 1;
  bool bf16 = false;             ///< ZeRO-3 then gathers fp32 matrices in bf16
  std::shared_ptr<Pager> pager;  ///< to offload, which needs zero = 3
  int64_t resident_bytes = 0;    ///< of what it has
};

/// Puts any model's parameters into a store, and trains them on the mean of the ranks' gradients.
/// A parameter becomes a view of the store or, if it is sharded, a stand-in full of NaN. They are
/// named by their place in the constructor's list. All ranks make the same calls, but for fetch(),
/// add_gradient() and the number of passes.
class Booster {
 public:
  /// Starts from the first rank's weights. `host` has the same ranks as the cluster, on the CPU.
  Booster(std::vector<ModelParameter> parameters, const std::vector<optim::Rule>& groups,
          const BoostOptions& options, const Cluster& cluster, const Group& host);

  bool sharded(size_t parameter) const { return members_[parameter].sharded; }
  /// The whole weight, for compute.
  Tensor fetch(size_t parameter);

  /// `stand_in` is its .grad for as long as it has a gradient. Dropping that clears the gradient.
  void set_stand_in(size_t parameter, Tensor stand_in);
  /// Takes a real tensor that is in its .grad as the new gradient.
  void adopt_gradient(size_t parameter);
  void add_gradient(size_t parameter, const Tensor& gradient);
  void zero_gradient(size_t parameter);
  void end_pass(bool backward) { broker_.end_pass(backward); }

  /// See Broker.
  void meet() { broker_.meet(); }
  void wait() { broker_.wait(); }

  /// Of the mean gradient.
  Tensor gradient_norm(size_t parameter);
  void scale_gradient(size_t parameter, const Tensor& factor);
  /// Updates the parameters that have a gradient. Returns the norm of all, before clipping.
  Tensor step(const std::vector<optim::Rule>& groups, double clip);

  /// A whole fp32 tensor: the parameter's "weight" or "gradient", or one of state_names().
  Tensor whole(size_t parameter, const std::string& kind);
  void assign(size_t parameter, const std::string& kind, const Tensor& value);
  std::vector<std::string> state_names();
  /// For each trained parameter, in order.
  std::vector<int64_t> updates() const { return updater_->updates(); }
  void set_updates(const std::vector<int64_t>& counts) { updater_->set_updates(counts); }

  /// The trained parameters and their state; see checkpoint.h.
  void save(const Path& folder, const std::string& run, const std::function<void(Path)>& more);
  void load(const Path& folder);

 private:
  struct Member : ModelParameter {
    Store* store = nullptr;                     // none for one that is left alone
    size_t tensor_index = 0, weight_index = 0;  // in its store, and in the broker
    bool sharded = false;
    std::vector<size_t> holdings;
    Tensor view, stand_in;
  };

  void move_into_stores(const BoostOptions& options);
  /// Brings what the caller has written to a parameter into the fp32 weights.
  void notice_writes(const Member& member);
  void sum_gradients(bool for_step = false);
  Tensors values_of(const Store& store, const std::string& kind);

  Store trained_, frozen_;
  std::vector<Member> members_;
  std::vector<size_t> by_weight_;  // the member of each of the broker's weights
  Broker broker_;
  std::optional<Updater> updater_;
  std::map<const Store*, Assembler> assemblers_;
  bool summed_ = false;
  Tensor square_sums_;  // of each trained tensor's summed gradient, while they hold
};

}  // namespace lambent
