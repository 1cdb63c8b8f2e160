#include "lambent/engine/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include "lambent/ops/autograd.h"

namespace lambent {
namespace {

/// The sum of Head::Score::totals. If autograd is recording, gradients reach the store too.
Tensor run(const models::Decoder& model, const MicroBatches& batches, bool recompute) {
  Tensor totals;
  for (int64_t i = 0; i < batches.count; ++i) {
    const nn::Batch batch = batches.make(i);
    const Tensor features = model.features(batch, {.recompute = recompute});
    const nn::Head::Score score = model.head().score(features, batch);
    if (score.gradient.defined()) ops::backpropagate({features}, {score.gradient});
    totals = i == 0 ? score.totals : totals + score.totals;
  }
  return totals;
}

Score score_from(const double* totals) {
  const double labels = std::max(totals[2], 1.0);
  return {totals[0] / labels, totals[1] / labels, static_cast<int64_t>(totals[2]),
          static_cast<int64_t>(totals[3])};
}

}  // namespace

Score evaluate(const models::Decoder& model, const MicroBatches& batches) {
  const at::NoGradGuard no_grad;
  return score_from(run(model, batches, /*recompute=*/false).cpu().const_data_ptr<double>());
}

Engine::Engine(Store& store, const models::Decoder& model, const EngineOptions& options)
    : store_(store),
      model_(model),
      options_(options),
      matrix_rule_(options.rule),
      vector_rule_(optim::for_vectors(options.rule)) {
  optim::check(options.rule);
  for (const Store::Holding& holding : store.holdings()) {
    const bool vector = store.tensors()[holding.piece.tensor].vector;
    optim::Slot& slot =
        slots_.emplace_back(optim::Slot{.rule = vector ? &vector_rule_ : &matrix_rule_,
                                        .weight = holding.weight,
                                        .gradient = holding.gradient,
                                        .copy = holding.copy});
    slot.state.prepare(*slot.rule, slot.weight);
  }
}

StepResult Engine::step(const MicroBatches& batches, double lr) {
  const at::AutoGradMode record(true);
  store_.begin_step();
  const Tensor totals = run(model_, batches, options_.recompute);

  Tensors gradients;
  for (const optim::Slot& slot : slots_) gradients.push_back(slot.gradient);
  label_share_ = 1 / totals[2].clamp_min(1);
  const Tensor norm = optim::square_sums(gradients).sum().sqrt() * label_share_;
  optim::learning_rate(matrix_rule_) = optim::learning_rate(vector_rule_) = lr;
  const Tensor ratios = optim::step(
      slots_, {.gradient_scale = options_.clip > 0
                                     ? label_share_ * optim::clipping_factor(norm, options_.clip)
                                     : label_share_,
               .skip = norm.isfinite().logical_not()});

  const Tensor report = at::cat({totals, norm.unsqueeze(0), ratios}).cpu();  // the step's one wait
  const auto* values = report.const_data_ptr<double>();
  StepResult result{score_from(values), values[4], std::vector<double>(store_.tensors().size())};
  for (size_t i = 0; i < slots_.size(); ++i) {
    result.trust_ratios[store_.holdings()[i].piece.tensor] = values[5 + i];
  }
  return result;
}

Tensor Engine::gradient(size_t tensor) const {
  return store_.assemble(tensor, &Store::Holding::gradient) * label_share_;
}

}  // namespace lambent
