#include "lambent/engine/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace lambent {
namespace {

Score score_from(const double* totals) {
  const double labels = std::max(totals[2], 1.0);
  return {totals[0] / labels, totals[1] / labels, static_cast<int64_t>(totals[2]),
          static_cast<int64_t>(totals[3])};
}

std::vector<optim::Rule> rules_for(const Store& store, const optim::Rule& rule) {
  std::vector<optim::Rule> rules;
  for (const LogicalTensor& tensor : store.tensors())
    rules.push_back(tensor.vector ? optim::for_vectors(rule) : rule);
  return rules;
}

}  // namespace

Score evaluate(Store& store, const MicroBatches& batches) {
  const at::NoGradGuard no_grad;
  const Tensor totals = execute(store, batches);
  store.mesh().world.all_reduce(totals);
  return score_from(totals.cpu().const_data_ptr<double>());
}

Engine::Engine(Store& store, const EngineOptions& options)
    : store_(store), clip_(options.clip), updater_(store, rules_for(store, options.rule)) {}

Tensor Engine::launch_step(const MicroBatches& batches, double lr) {
  const at::AutoGradMode record(true);
  const Tensor scores = execute(store_, batches);
  const Tensor totals = at::cat({scores, updater_.square_sums().sum(0, /*keepdim=*/true)});
  store_.mesh().world.all_reduce(totals);
  label_share_ = 1 / totals[2].clamp_min(1);
  const Tensor norm = totals[4].sqrt() * label_share_;

  const size_t tensors = store_.tensors().size();
  for (size_t i = 0; i < tensors; ++i) optim::learning_rate(updater_.rule(i)) = lr;
  optim::StepOptions update{.gradient_scale = label_share_, .skip = norm.isfinite().logical_not()};
  if (clip_ > 0) update.gradient_scale = label_share_ * optim::clipping_factor(norm, clip_);
  const Tensor ratios = updater_.step(update);
  return at::cat({totals, norm.unsqueeze(0), ratios});
}

StepResult Engine::step(const MicroBatches& batches, double lr) {
  Tensor report = launch_step(batches, lr).cpu();  // the step's one wait
  const auto* values = report.const_data_ptr<double>();
  return {score_from(values), values[5], {values + 6, values + report.numel()}};
}

Tensors Engine::gradients() const {
  Tensors scaled;
  for (const Store::Holding& holding : store_.holdings()) {
    const Pager::Pin pin = store_.pin({holding.gradient}, Pager::kRead);
    scaled.push_back(holding.gradient * label_share_);
  }
  return scaled;
}

}  // namespace lambent
