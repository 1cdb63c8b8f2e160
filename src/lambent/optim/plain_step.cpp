// On a card, each of ATen's foreach operations takes many tensors in a launch or two.

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "lambent/optim/forms.h"

namespace lambent::optim {
namespace {

/// A run's temporaries take about four times its elements in fp32.
constexpr int64_t kMostInARun = 1 << 25;

/// Slots with one rule, type and device, updated in two halves around the sum of their norms.
class Run {
 public:
  Run(std::span<const Slot> slots, const StepOptions& options)
      : slots_(slots), wide_(slots[0].weight.options().dtype(sum_type(slots[0].weight))) {
    const Tensor& scale = options.gradient_scale;
    if (scale.defined()) scale_ = scale.to(wide_).squeeze();
    if (options.skip.defined()) skip_ = options.skip.to(wide_.device()).squeeze() != 0;
  }

  /// Advances LAMB's moments. Returns the squared norms that the ratios need, as [slots, 2].
  Tensor measure() const {
    const Tensor steps = at::stack(state(&State::step));
    at::_foreach_copy_(state(&State::step),
                       (skip_.defined() ? steps + ~skip_ : steps + 1).unbind());
    const Tensors w = weights();
    const Tensors u = std::visit([&](const auto& o) { return advance(o, w); }, rule());
    if (!adapts(rule())) return at::zeros({std::ssize(slots_), 2}, wide_.dtype(at::kDouble));
    return at::cat({square_sums(w), square_sums(u)}, 1);
  }

  /// Returns the ratios.
  Tensor apply(const Tensor& squares) const {
    const Tensors norms = squares.sqrt().to(wide_.device()).unbind(1);
    const Tensors w = weights();
    return std::visit(
        [&](const auto& o) {
          Tensor ratios =
              at::where((norms[0] != 0) & (norms[1] != 0), trust(o, norms[0], norms[1]), 1);
          write_weights(at::_foreach_sub(w, change(o, w, ratios)));
          return ratios;
        },
        rule());
  }

 private:
  Tensors advance(const LAMBOptions& o, const Tensors& w) const {
    const Tensors g = decayed(gradients(), w, o.decoupled_decay ? 0 : o.weight_decay);
    Tensors next = at::_foreach_mul(state(&State::first), o.beta1);
    at::_foreach_add_(next, g, o.grad_averaging ? 1 - o.beta1 : 1);
    assign(state(&State::first), next);
    next = at::_foreach_mul(state(&State::second), o.beta2);
    at::_foreach_addcmul_(next, g, g, 1 - o.beta2);
    assign(state(&State::second), std::exchange(next, {}));
    return o.adapt ? direction(o, w) : Tensors();
  }

  Tensors direction(const LAMBOptions& o, const Tensors& w) const {
    const Tensor steps = at::stack(state(&State::step)).to(at::kDouble);
    const auto corrected = [&](Tensor State::* moment, double beta) {
      return times(state(moment), 1 / (1 - at::pow(o.bias_correction ? beta : 0, steps)));
    };
    const Tensors deviations = corrected(&State::second, o.beta2);
    at::_foreach_sqrt_(deviations);
    at::_foreach_add_(deviations, o.eps);
    Tensors u = corrected(&State::first, o.beta1);
    at::_foreach_div_(u, deviations);
    if (o.decoupled_decay && o.weight_decay != 0) at::_foreach_add_(u, w, o.weight_decay);
    return u;
  }

  static Tensor trust(const LAMBOptions& o, const Tensor& weight, const Tensor& update) {
    return (weight / update).clamp(o.min_trust, o.max_trust);
  }

  Tensors change(const LAMBOptions& o, const Tensors& w, const Tensor& ratios) const {
    return times(direction(o, w), o.lr * ratios);
  }

  Tensors advance(const LARSOptions& o, const Tensors& w) const {
    return o.adapt ? decayed(gradients(), w, o.decay_in_norm ? o.weight_decay : 0) : Tensors();
  }

  static Tensor trust(const LARSOptions& o, const Tensor& weight, const Tensor& update) {
    const double decay = o.decay_in_norm ? 0 : o.weight_decay;
    return o.trust_coefficient * weight / (update + decay * weight + o.eps);
  }

  Tensors change(const LARSOptions& o, const Tensors& w, const Tensor& ratios) const {
    const Tensors push =
        times(decayed(gradients(), w, o.weight_decay), (o.lr_in_momentum ? o.lr : 1) * ratios);
    Tensors velocity = at::_foreach_add(push, state(&State::first), o.momentum);
    assign(state(&State::first), velocity);
    if (o.nesterov) velocity = at::_foreach_add(push, velocity, o.momentum);
    if (!o.lr_in_momentum) at::_foreach_mul_(velocity, o.lr);
    return velocity;
  }

  void write_weights(const Tensors& next) const {
    for (size_t i = 0; i < slots_.size(); ++i) {
      const Slot& slot = slots_[i];
      assign({slot.weight}, {next[i].to(slot.weight.scalar_type())});
      if (slot.state.residual.defined()) assign({slot.state.residual}, {next[i] - slot.weight});
      if (slot.copy.defined()) slot.copy.copy_(slot.weight);
    }
  }

  const Rule& rule() const { return *slots_[0].rule; }

  Tensors each(const auto& get) const {
    Tensors all;
    for (const Slot& slot : slots_) all.push_back(get(slot));
    return all;
  }
  Tensors state(Tensor State::* member) const {
    return each([&](const Slot& slot) { return slot.state.*member; });
  }
  Tensors weights() const {
    return each([](const Slot& slot) {
      return slot.state.residual.defined() ? slot.weight + slot.state.residual : slot.weight;
    });
  }
  Tensors gradients() const {
    const Tensors all = each([&](const Slot& slot) { return slot.gradient.to(wide_.dtype()); });
    return scale_.defined() ? at::_foreach_mul(all, scale_) : all;
  }

  static Tensors decayed(const Tensors& g, const Tensors& w, double decay) {
    return decay != 0 ? at::_foreach_add(g, w, decay) : g;
  }
  /// Each by its own factor.
  Tensors times(const Tensors& x, const Tensor& factors) const {
    return at::_foreach_mul(x, factors.to(wide_.dtype()).unbind());
  }

  void assign(Tensors targets, const Tensors& values) const {
    if (!skip_.defined()) return at::_foreach_copy_(targets, values);
    for (size_t i = 0; i < targets.size(); ++i)
      at::where_out(targets[i], skip_, targets[i], values[i]);
  }

  std::span<const Slot> slots_;
  at::TensorOptions wide_;
  Tensor scale_, skip_;
};

std::vector<Run> runs_of(std::span<const Slot> slots, const StepOptions& options) {
  std::vector<Run> runs;
  while (!slots.empty()) {
    const Slot& first = slots[0];
    size_t count = 1;
    for (int64_t elements = first.weight.numel(); count < slots.size(); ++count) {
      const Slot& next = slots[count];
      elements += next.weight.numel();
      if (elements > kMostInARun || *next.rule != *first.rule ||
          next.weight.dtype() != first.weight.dtype() ||
          next.weight.device() != first.weight.device())
        break;
    }
    runs.emplace_back(slots.first(count), options);
    slots = slots.subspan(count);
  }
  return runs;
}

}  // namespace

Tensor plain_square_sums(const Tensors& tensors) {
  Tensors norms = at::_foreach_norm(tensors, 2, at::kDouble);
  for (Tensor& norm : norms) norm = norm.to(tensors[0].device());
  return at::stack(norms).square().unsqueeze(1);
}

Tensor plain_step(std::span<const Slot> slots, const StepOptions& options) {
  const at::Device device = slots.empty() ? at::kCPU : slots[0].weight.device();
  const std::vector<Run> runs = runs_of(slots, options);
  Tensors parts{at::zeros({0, 2}, at::device(device).dtype(at::kDouble))};
  for (const Run& run : runs) parts.push_back(run.measure().to(device));
  const Tensor sums = at::cat(parts);
  if (options.sum_over_shards) options.sum_over_shards(sums);
  Tensors ratios{sums.new_empty({0})};
  for (int64_t first = 0; const Run& run : runs) {
    const int64_t count = parts[ratios.size()].size(0);
    ratios.push_back(run.apply(sums.narrow(0, first, count)).to(device));
    first += count;
  }
  return at::cat(ratios);
}

}  // namespace lambent::optim
