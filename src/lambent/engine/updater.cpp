#include "lambent/engine/updater.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>

namespace lambent {

Updater::Updater(Store& store, std::vector<optim::Rule> rules)
    : store_(store), rules_(std::move(rules)) {
  store.allocate();
  std::vector<bool> held(rules_.size());
  const auto add_slot = [&](const Store::Holding& holding) {
    const size_t tensor = tensors_.emplace_back(holding.piece.tensor);
    optim::check(rules_[tensor]);
    slots_.push_back({.rule = &rules_[tensor],
                      .weight = holding.weight,
                      .gradient = holding.gradient,
                      .copy = holding.copy});
    slots_.back().state.prepare(rules_[tensor], holding.weight);
    held[tensor] = true;
  };
  for (const Store::Holding& holding : store.holdings()) add_slot(holding);
  const Tensor none = pooled_empty({0}, at::device(store.options().device).dtype(at::kFloat));
  for (size_t tensor = 0; tensor < held.size(); ++tensor) {
    if (!held[tensor]) add_slot({.piece = {tensor}, .weight = none, .gradient = none});
  }
  std::vector<size_t> all(slots_.size());
  std::iota(all.begin(), all.end(), 0);
  all_ = owners_of(all);
}

Updater::Owners Updater::owners_of(const std::vector<size_t>& slots) const {
  std::vector<int64_t> index;
  std::vector<double> counted;
  for (const size_t slot : slots) {
    index.push_back(static_cast<int64_t>(tensors_[slot]));
    counted.push_back(slot < store_.holdings().size() && store_.holdings()[slot].counted ? 1 : 0);
  }
  const at::Device device = store_.options().device;
  return {at::tensor(index).to(device), at::tensor(counted, at::kDouble).to(device).unsqueeze(1)};
}

Tensor Updater::by_tensor(const Tensor& values, const Owners& owners) const {
  return values.new_zeros({std::ssize(rules_), values.size(1)})
      .index_add_(0, owners.index, values * owners.counted);
}

Tensor Updater::square_sums() const {
  Tensors gradients;
  for (const optim::Slot& slot : slots_) gradients.push_back(slot.gradient);
  return by_tensor(optim::square_sums(gradients), all_).squeeze(1);
}

Tensor Updater::step(optim::StepOptions options, const std::vector<bool>& active) {
  std::vector<size_t> chosen;
  std::vector<optim::Slot> slots;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (active.empty() || active[tensors_[i]]) slots.push_back(slots_[chosen.emplace_back(i)]);
  }
  const Owners owners = slots.size() == slots_.size() ? all_ : owners_of(chosen);
  const Tensor ratios = all_.counted.new_ones({std::ssize(rules_)});
  if (slots.empty()) return ratios;
  if (store_.splits_tensors() && std::ranges::any_of(rules_, optim::adapts)) {
    options.sum_over_shards = [&](const Tensor& sums) {
      const Tensor whole = by_tensor(sums, owners);
      store_.mesh().world.all_reduce(whole);
      sums.copy_(whole.index_select(0, owners.index));
    };
  }
  ratios.index_copy_(0, owners.index, optim::step(slots, options).to(ratios.options()));
  store_.publish();
  return ratios;
}

std::map<std::string, Tensors> Updater::state() {
  std::map<std::string, Tensors> named;
  for (size_t i = 0; i < slots_.size(); ++i) {
    slots_[i].state.fields(rules_[0], [&](const char* name, const Tensor& value) {
      if (!value.defined() || value.dim() == 0) return;
      Tensors& all = named[name];
      if (i < store_.holdings().size()) all.push_back(value);
    });
  }
  return named;
}

std::vector<int64_t> Updater::updates() const {
  Tensors steps(rules_.size());
  for (size_t i = 0; i < slots_.size(); ++i) steps[tensors_[i]] = slots_[i].state.step;
  const Tensor counts = at::stack(steps).to(at::kCPU, at::kLong);
  return {counts.const_data_ptr<int64_t>(), counts.const_data_ptr<int64_t>() + counts.numel()};
}

void Updater::set_updates(const std::vector<int64_t>& counts) {
  for (size_t i = 0; i < slots_.size(); ++i) slots_[i].state.step.fill_(counts.at(tensors_[i]));
}

}  // namespace lambent
