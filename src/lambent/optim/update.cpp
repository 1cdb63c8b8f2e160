#include <cmath>

#include "lambent/optim/forms.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::optim {
namespace {

kernels::Update settings_of(const LAMBOptions& o) {
  return {.adapts = o.adapt,
          .trust = {.coefficient = 1, .least = o.min_trust, .most = o.max_trust},
          .lr = o.lr,
          .adam = {.coupled_decay = static_cast<float>(o.decoupled_decay ? 0 : o.weight_decay),
                   .beta1 = static_cast<float>(o.beta1),
                   .gain1 = static_cast<float>(o.grad_averaging ? 1 - o.beta1 : 1),
                   .beta2 = static_cast<float>(o.beta2),
                   .gain2 = static_cast<float>(1 - o.beta2),
                   .eps = static_cast<float>(o.eps),
                   .decay = static_cast<float>(o.decoupled_decay ? o.weight_decay : 0)},
          .beta1 = o.bias_correction ? o.beta1 : 0,
          .beta2 = o.bias_correction ? o.beta2 : 0,
          .has_second_moment = true};
}

kernels::Update settings_of(const LARSOptions& o) {
  return {.adapts = o.adapt,
          .trust = {o.trust_coefficient, o.decay_in_norm ? 0 : o.weight_decay, o.eps, 0, INFINITY},
          .lr = o.lr,
          .momentum = {.decay = static_cast<float>(o.weight_decay),
                       .momentum = static_cast<float>(o.momentum),
                       .nesterov = o.nesterov},
          .measured_decay = static_cast<float>(o.decay_in_norm ? o.weight_decay : 0),
          .lr_in_momentum = o.lr_in_momentum};
}

}  // namespace

kernels::Update update_for(const Slot& slot) {
  if (!slot.weight.is_inference()) slot.weight.unsafeGetTensorImpl()->bump_version();
  kernels::Update update = std::visit([](const auto& o) { return settings_of(o); }, *slot.rule);
  const State& state = slot.state;
  update.whole = {slot.weight.numel(),         ops::array(slot.weight),  ops::array(slot.gradient),
                  ops::floats(state.residual), ops::floats(state.first), ops::floats(state.second),
                  ops::array(slot.copy)};
  update.step = ops::floats(state.step);
  return update;
}

}  // namespace lambent::optim
