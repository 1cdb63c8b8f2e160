#include "lambent/engine/updater.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <array>

#include "lambent/tensor/device.h"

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
    held[tensor] = true;
  };
  for (const Store::Holding& holding : store.holdings()) add_slot(holding);
  const Tensor none = pooled_empty({0}, at::device(store.options().device).dtype(at::kFloat));
  for (size_t tensor = 0; tensor < held.size(); ++tensor) {
    if (!held[tensor]) add_slot({.piece = {tensor}, .weight = none, .gradient = none});
  }
  if (store.options().pager) allocate_paged_state();
  for (optim::Slot& slot : slots_) slot.state.prepare(*slot.rule, slot.weight);
  make_chunks();
}

void Updater::allocate_paged_state() {
  for (auto first = slots_.begin(); first != slots_.end();) {
    const auto end = std::find_if(first, slots_.end(), [&](const optim::Slot& slot) {
      return !slot.weight.is_alias_of(first->weight);
    });
    const auto bucket = std::span(first, end);
    first = end;
    const LogicalTensor& tensor = store_.tensors()[tensors_[bucket.data() - slots_.data()]];
    if (tensor.vector) continue;
    int64_t count = 0;
    for (const optim::Slot& slot : bucket) count += slot.weight.numel();
    for (const auto moment : {&optim::State::first, &optim::State::second}) {
      if (moment == &optim::State::second && std::holds_alternative<optim::LARSOptions>(rules_[0]))
        continue;
      const Tensor all = store_.options().pager->allocate(count, at::kFloat, Pager::kState);
      for (int64_t offset = 0; optim::Slot& slot : bucket) {
        slot.state.*moment = all.narrow(0, offset, slot.weight.numel());
        offset += slot.weight.numel();
      }
    }
  }
}

void Updater::make_chunks() {
  // Every rank must cut at the same tensors, so their whole sizes decide.
  const Layout& layout = store_.mesh().layout;
  int64_t total = 0;
  for (const LogicalTensor& tensor : store_.tensors()) total += tensor.rows * tensor.columns;
  const int64_t capacity = store_.options().pager
                               ? std::min(total / 64, (layout.ranks() / layout.pipeline) << 23)
                               : total;
  std::vector<size_t> chunk_of;
  chunks_.resize(1);
  for (int64_t filled = 0; const LogicalTensor& tensor : store_.tensors()) {
    const int64_t size = tensor.rows * tensor.columns;
    if (filled > 0 && filled + size > capacity && !tensor.vector) {
      chunks_.push_back({{std::ssize(chunk_of), std::ssize(chunk_of)}});
      filled = 0;
    }
    filled += size;
    ++chunks_.back().tensors.end;
    chunk_of.push_back(chunks_.size() - 1);
  }
  for (size_t i = 0; i < slots_.size(); ++i) chunks_[chunk_of[tensors_[i]]].slots.push_back(i);
  for (Chunk& chunk : chunks_) chunk.owners = owners_of(chunk.slots);
}

void Updater::stream(const std::function<Tensors(const optim::Slot&)>& arrays,
                     const std::function<void(const Chunk&)>& visit) const {
  Pager* pager = store_.options().pager.get();
  if (pager == nullptr) return visit(chunks_[0]);
  const auto gathered = [&](size_t chunk, bool gradients) {
    Tensors all;
    for (const size_t i : chunk < chunks_.size() ? chunks_[chunk].slots : std::vector<size_t>())
      std::ranges::copy(gradients ? Tensors{slots_[i].gradient} : arrays(slots_[i]),
                        std::back_inserter(all));
    return all;
  };
  std::array<Pager::Pin, 2> held;  // until the next is pinned, since neighbours may share a bucket
  for (size_t i = 0; i < chunks_.size(); ++i) {
    held = {store_.pin(gathered(i, true), Pager::kRead),
            store_.pin(gathered(i, false), Pager::kWrite)};
    for (const bool gradients : {true, false}) pager->prefetch(gathered(i + 1, gradients));
    visit(chunks_[i]);
  }
}

Updater::Owners Updater::owners_of(const std::vector<size_t>& slots) const {
  std::vector<int64_t> index;
  std::vector<double> counted;
  for (const size_t slot : slots) {
    index.push_back(static_cast<int64_t>(tensors_[slot]));
    counted.push_back(slot < store_.holdings().size() && store_.holdings()[slot].counted ? 1 : 0);
  }
  const at::Device device = store_.options().device;
  return {upload(at::tensor(index), device),
          upload(at::tensor(counted, at::kDouble), device).unsqueeze(1)};
}

Tensor Updater::by_tensor(const Tensor& values, const Owners& owners) const {
  return values.new_zeros({std::ssize(rules_), values.size(1)})
      .index_add_(0, owners.index, values * owners.counted);
}

Tensor Updater::square_sums() const {
  Tensor total = chunks_[0].owners.counted.new_zeros({std::ssize(rules_)});
  stream([](const optim::Slot&) { return Tensors(); },
         [&](const Chunk& chunk) {
           Tensors gradients;
           for (const size_t i : chunk.slots) gradients.push_back(slots_[i].gradient);
           total += by_tensor(optim::square_sums(gradients), chunk.owners).squeeze(1);
         });
  return total;
}

Tensor Updater::step(optim::StepOptions options, const std::vector<bool>& active) {
  const Tensor ratios = chunks_[0].owners.counted.new_ones({std::ssize(rules_)});
  const auto written = [](const optim::Slot& slot) {
    return Tensors{slot.weight, slot.copy, slot.state.first, slot.state.second};
  };
  stream(written, [&](const Chunk& chunk) {
    std::vector<size_t> chosen;
    std::vector<optim::Slot> slots;
    for (const size_t i : chunk.slots) {
      if (active.empty() || active[tensors_[i]]) slots.push_back(slots_[chosen.emplace_back(i)]);
    }
    if (slots.empty()) return;
    const Owners owners = chosen.size() == chunk.slots.size() ? chunk.owners : owners_of(chosen);
    if (store_.splits_tensors() && std::ranges::any_of(rules_, optim::adapts)) {
      options.sum_over_shards = [&](const Tensor& sums) {
        const Tensor whole =
            by_tensor(sums, owners).slice(0, chunk.tensors.begin, chunk.tensors.end);
        store_.mesh().world.all_reduce(whole);
        sums.copy_(whole.index_select(0, owners.index - chunk.tensors.begin));
      };
    }
    ratios.index_copy_(0, owners.index, optim::step(slots, options).to(ratios.options()));
  });
  store_.publish();
  if (store_.options().pager) store_.options().pager->settle();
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
