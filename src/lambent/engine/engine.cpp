#include "lambent/engine/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace lambent {
namespace {

/// This rank's term of the sum of the micro-batches' totals.
Tensor run(Store& store, const MicroBatches& batches) {
  Tensor totals;
  for (int64_t i = 0; i < batches.count; ++i) {
    store.begin({at::GradMode::is_enabled(), i == 0, i + 1 == batches.count});
    totals = i == 0 ? batches.run(i) : totals + batches.run(i);
    store.end();
  }
  return store.mesh().columns.rank() == 0 ? totals : totals.zero_();  // columns share their tokens
}

Score score_from(const double* totals) {
  const double labels = std::max(totals[2], 1.0);
  return {totals[0] / labels, totals[1] / labels, static_cast<int64_t>(totals[2]),
          static_cast<int64_t>(totals[3])};
}

}  // namespace

Score evaluate(Store& store, const MicroBatches& batches) {
  const at::NoGradGuard no_grad;
  const Tensor totals = run(store, batches);
  store.mesh().world.all_reduce(totals);
  return score_from(totals.cpu().const_data_ptr<double>());
}

Engine::Engine(Store& store, const EngineOptions& options)
    : store_(store),

      options_(options),
      matrix_rule_(options.rule),
      vector_rule_(optim::for_vectors(options.rule)) {
  optim::check(options.rule);
  store.allocate();
  std::vector<double> counted;
  std::vector<bool> held(store.tensors().size());
  const auto add_slot = [&](const Store::Holding& holding) {
    const size_t tensor = holding.piece.tensor;
    slots_.push_back({.rule = store.tensors()[tensor].vector ? &vector_rule_ : &matrix_rule_,
                      .weight = holding.weight,
                      .gradient = holding.gradient,
                      .copy = holding.copy});
    slots_.back().state.prepare(*slots_.back().rule, holding.weight);
    owners_.push_back(static_cast<int64_t>(tensor));
    counted.push_back(holding.counted ? 1 : 0);
    held[tensor] = true;
  };
  for (const Store::Holding& holding : store.holdings()) add_slot(holding);
  const at::Device device = store.options().device;
  const Tensor none = pooled_empty({0}, at::device(device).dtype(at::kFloat));
  for (size_t tensor = 0; tensor < held.size(); ++tensor) {
    if (!held[tensor]) add_slot({.piece = {tensor}, .weight = none, .gradient = none});
  }
  owner_index_ = at::tensor(owners_).to(device);
  counted_ = at::tensor(counted, at::kDouble).to(device).unsqueeze(1);
}

void Engine::sum_over_shards(const Tensor& sums) const {
  const Tensor whole = sums.new_zeros({std::ssize(store_.tensors()), sums.size(1)});
  whole.index_add_(0, owner_index_, sums * counted_);
  store_.mesh().world.all_reduce(whole);
  sums.copy_(whole.index_select(0, owner_index_));
}

StepResult Engine::step(const MicroBatches& batches, double lr) {
  const at::AutoGradMode record(true);
  const Tensor scores = run(store_, batches);

  Tensors gradients;
  for (const optim::Slot& slot : slots_) gradients.push_back(slot.gradient);
  const Tensor totals = at::cat({scores, (optim::square_sums(gradients) * counted_).sum(0)});
  store_.mesh().world.all_reduce(totals);
  label_share_ = 1 / totals[2].clamp_min(1);
  const Tensor norm = totals[4].sqrt() * label_share_;

  optim::learning_rate(matrix_rule_) = optim::learning_rate(vector_rule_) = lr;
  optim::StepOptions update{.gradient_scale = label_share_, .skip = norm.isfinite().logical_not()};
  if (options_.clip > 0)
    update.gradient_scale = label_share_ * optim::clipping_factor(norm, options_.clip);
  if (store_.splits_tensors() && optim::adapts(matrix_rule_)) {
    update.sum_over_shards = [this](const Tensor& sums) { sum_over_shards(sums); };
  }
  const Tensor ratios = optim::step(slots_, update);
  store_.publish();

  const Tensor report = at::cat({totals, norm.unsqueeze(0), ratios}).cpu();  // the step's one wait
  const auto* values = report.const_data_ptr<double>();
  StepResult result{score_from(values), values[5], std::vector<double>(store_.tensors().size())};
  for (size_t i = 0; i < slots_.size(); ++i) result.trust_ratios[owners_[i]] = values[6 + i];
  return result;
}

Tensors Engine::gradients() const {
  Tensors scaled;
  for (const Store::Holding& holding : store_.holdings())
    scaled.push_back(holding.gradient * label_share_);
  return scaled;
}

std::map<std::string, Tensors> Engine::optimizer_state() {
  std::map<std::string, Tensors> named;
  for (size_t i = 0; i < slots_.size(); ++i) {
    slots_[i].state.fields(matrix_rule_, [&](const char* name, const Tensor& value) {
      if (!value.defined() || value.dim() == 0) return;
      Tensors& all = named[name];
      if (i < store_.holdings().size()) all.push_back(value);
    });
  }
  return named;
}

int64_t Engine::updates() const { return slots_[0].state.step.item<int64_t>(); }

void Engine::set_updates(int64_t count) {
  for (const optim::Slot& slot : slots_) slot.state.step.fill_(count);
}

}  // namespace lambent
