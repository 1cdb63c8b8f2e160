#pragma once

#include <map>

#include "lambent/optim/step.h"
#include "lambent/state/store.h"

namespace lambent {

/// The optimizer of a store's holdings. Its norms are those of whole tensors, whatever the layout,
/// so all ranks call it together.
class Updater {
 public:
  /// `rules` has one for each logical tensor, all of one kind.
  Updater(Store& store, std::vector<optim::Rule> rules);
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;

  /// Its settings may change between steps.
  optim::Rule& rule(size_t tensor) { return rules_[tensor]; }

  /// This rank's term of each tensor's sum of squared gradients: [tensors], in fp64.
  Tensor square_sums() const;
  /// Updates the tensors that are `active`, or all, and returns each one's trust ratio.
  Tensor step(optim::StepOptions options, const std::vector<bool>& active = {});

  /// The state by name, each with a tensor for every holding. They may be written to.
  std::map<std::string, Tensors> state();
  /// How often each tensor has been updated.
  std::vector<int64_t> updates() const;
  void set_updates(const std::vector<int64_t>& counts);

 private:
  /// Some slots' logical tensors, and whether they count in norms.
  struct Owners {
    Tensor index, counted;
  };
  /// Slots that are updated together, with one sum of their norms over the ranks.
  struct Chunk {
    Range tensors;
    std::vector<size_t> slots;
    Owners owners;
  };

  void allocate_paged_state();
  void make_chunks();
  /// Calls visit(chunk) on each, with its slots' gradients and `arrays` pinned, and the next one's
  /// on their way.
  void stream(const std::function<Tensors(const optim::Slot&)>& arrays,
              const std::function<void(const Chunk&)>& visit) const;
  Owners owners_of(const std::vector<size_t>& slots) const;
  /// From [slots, n] to this rank's term of [tensors, n].
  Tensor by_tensor(const Tensor& values, const Owners& owners) const;

  Store& store_;
  std::vector<optim::Rule> rules_;
  /// One for each holding, and then an empty one for each tensor that has none here.
  std::vector<optim::Slot> slots_;
  std::vector<size_t> tensors_;  // of each slot
  std::vector<Chunk> chunks_;    // one, unless the store is offloaded
};

}  // namespace lambent
