#include <ATen/TensorOperators.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "lambent/optim/forms.h"

namespace lambent::optim {
namespace {

/// One slot's update, in two halves around the sum of its norms.
class PlainUpdate {
 public:
  PlainUpdate(const Slot& slot, const StepOptions& options) : slot_(slot), options_(options) {}

  /// Advances LAMB's moments. Returns the squared norms that the ratio needs.
  Tensor measure() const {
    assign(slot_.state.step, slot_.state.step + 1);
    const Tensor w = weight();
    return square_sums({w, std::visit([&](const auto& o) { return advance(o, w); }, *slot_.rule)});
  }

  Tensor apply(const Tensor& squares) const {
    const Tensor norms = squares.sqrt().to(slot_.weight.device());
    const Tensor w = weight();
    return std::visit(
        [&](const auto& o) {
          const Tensor usable = (norms != 0).all().logical_and(norms.new_full({}, o.adapt));
          Tensor ratio = at::where(usable, trust(o, norms[0], norms[1]), 1);
          const Tensor next = w - change(o, w, ratio);
          assign(slot_.weight, next.to(slot_.weight.scalar_type()));
          if (slot_.state.residual.defined()) assign(slot_.state.residual, next - slot_.weight);
          if (slot_.copy.defined()) slot_.copy.copy_(slot_.weight);
          return ratio;
        },
        *slot_.rule);
  }

 private:
  Tensor advance(const LAMBOptions& o, const Tensor& w) const {
    const Tensor g = o.decoupled_decay ? gradient() : gradient() + o.weight_decay * w;
    const State& state = slot_.state;
    assign(state.first, o.beta1 * state.first + (o.grad_averaging ? 1 - o.beta1 : 1) * g);
    assign(state.second, o.beta2 * state.second + (1 - o.beta2) * g * g);
    return direction(o, w);
  }

  Tensor direction(const LAMBOptions& o, const Tensor& w) const {
    const auto corrected = [&](const Tensor& moment, double beta) {
      if (!o.bias_correction) return moment;
      return moment / (1 - at::pow(beta, slot_.state.step.to(at::kDouble))).to(moment.dtype());
    };
    const Tensor u = corrected(slot_.state.first, o.beta1) /
                     (corrected(slot_.state.second, o.beta2).sqrt() + o.eps);
    return o.decoupled_decay ? u + o.weight_decay * w : u;
  }

  static Tensor trust(const LAMBOptions& o, const Tensor& weight, const Tensor& update) {
    return (weight / update).clamp(o.min_trust, o.max_trust);
  }

  Tensor change(const LAMBOptions& o, const Tensor& w, const Tensor& ratio) const {
    return o.lr * ratio * direction(o, w);
  }

  Tensor advance(const LARSOptions& o, const Tensor& w) const {
    return o.decay_in_norm ? gradient() + o.weight_decay * w : gradient();
  }

  static Tensor trust(const LARSOptions& o, const Tensor& weight, const Tensor& update) {
    const double decay = o.decay_in_norm ? 0 : o.weight_decay;
    return o.trust_coefficient * weight / (update + decay * weight + o.eps);
  }

  Tensor change(const LARSOptions& o, const Tensor& w, const Tensor& ratio) const {
    const Tensor push = (o.lr_in_momentum ? o.lr : 1) * ratio * (gradient() + o.weight_decay * w);
    const Tensor velocity = o.momentum * slot_.state.first + push;
    assign(slot_.state.first, velocity);
    return (o.lr_in_momentum ? 1 : o.lr) * (o.nesterov ? push + o.momentum * velocity : velocity);
  }

  Tensor weight() const {
    return slot_.state.residual.defined() ? slot_.weight + slot_.state.residual : slot_.weight;
  }

  Tensor gradient() const {
    const Tensor g = slot_.gradient.to(sum_type(slot_.weight));
    const Tensor& scale = options_.gradient_scale;
    return scale.defined() ? g * scale.to(g.options()).squeeze() : g;
  }

  void assign(const Tensor& target, const Tensor& value) const {
    const Tensor& skip = options_.skip;
    target.copy_(skip.defined() ? at::where(skip.to(target.device()).squeeze() != 0, target, value)
                                : value);
  }

  const Slot& slot_;
  const StepOptions& options_;
};

}  // namespace

Tensor plain_step(std::span<const Slot> slots, const StepOptions& options) {
  const at::Device device = slots.empty() ? at::kCPU : slots[0].weight.device();
  const Tensor sums = at::zeros({std::ssize(slots), 2}, at::device(device).dtype(at::kDouble));
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    sums[i].copy_(PlainUpdate(slots[i], options).measure().squeeze(1));
  }
  if (options.sum_over_shards) options.sum_over_shards(sums);
  Tensor ratios = sums.new_empty({std::ssize(slots)});
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    ratios[i].copy_(PlainUpdate(slots[i], options).apply(sums[i]));
  }
  return ratios;
}

}  // namespace lambent::optim
