#include "lambent/operators/dispatch_keys.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>

#include <span>

#include "lambent/tensor/autograd.h"

namespace lambent::ops {
namespace {

constexpr std::string_view kBackward = "_backward";
using torch::jit::Stack;

c10::OperatorHandle named(const std::string& name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");
}

Stack take_arguments(const c10::OperatorHandle& op, Stack* stack) {
  return torch::jit::pop(*stack, op.schema().arguments().size());
}

bool takes_gradient(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().is_floating_point();
}

/// rotary's angles are the only floating-point arguments that are constants.
bool is_constant(const c10::Argument& argument) {
  return argument.name() == "cos" || argument.name() == "sin";
}

Tensors tensors_in(const Stack& values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
  }
  return tensors;
}

/// `call` has the forward pass's arguments, with gaps for its tensors. `kept` has those, and then
/// the results.
Tensors call_backward(const std::string& name, Stack call, const Tensors& kept,
                      const Tensors& given) {
  int64_t count = 0;
  for (c10::IValue& value : call) value = value.isTensor() ? kept[count++] : value;
  c10::List<std::optional<Tensor>> optional;
  for (const Tensor& x : given) optional.push_back(x.defined() ? std::optional(x) : std::nullopt);
  torch::jit::push(call, Tensors(kept.begin() + count, kept.end()), optional);
  named(name + std::string(kBackward)).callBoxed(call);
  const Tensors found = call[0].toTensorVector();
  Tensors gradients(count);
  for (int64_t i = 0, next = 0; i < count; ++i) {
    if (takes_gradient(kept[i])) gradients[i] = found[next++];
  }
  return gradients;
}

}  // namespace

void cast_and_call(size_t count, const c10::OperatorHandle& op, Stack* stack) {
  const auto first = stack->end() - std::ssize(op.schema().arguments());
  const c10::DeviceType device = first->toTensor().device().type();
  for (c10::IValue& value : std::span(first, count)) {
    value = at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), value.toTensor(),
                                      device);
  }
  const c10::impl::ExcludeDispatchKeyGuard off(c10::autocast_dispatch_keyset);
  op.callBoxed(stack);
}

void differentiate(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  Stack arguments = take_arguments(op, stack);
  const Tensors inputs = tensors_in(arguments);
  const bool traced =
      std::ranges::any_of(inputs, [](const Tensor& x) { return at::isTensorSubclassLike(x); });
  Stack values = arguments;
  {
    std::optional<at::AutoDispatchBelowADInplaceOrView> below;
    if (traced) below.emplace();
    const at::AutoGradMode records(!traced && at::GradMode::is_enabled());
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &values);
  }
  Tensors results = tensors_in(values);
  if (traced) {
    Tensors saved = inputs;
    saved.insert(saved.end(), results.begin(), results.end());
    for (c10::IValue& value : arguments) value = value.isTensor() ? Tensor() : value;
    const auto backward = [=, name = op.schema().name()](const Tensors& kept,
                                                         const Tensors& given) {
      return call_backward(name, arguments, kept, given);
    };
    results = attach_backward(inputs, std::move(results), saved, backward);
  }
  stack->insert(stack->end(), results.begin(), results.end());
}

void backward_by_rerun(const c10::OperatorHandle& op, Stack* stack) {
  Stack call = take_arguments(op, stack);
  Tensors given;
  for (const std::optional<Tensor> x : torch::jit::pop(call).toOptionalTensorList())
    given.push_back(x.value_or(Tensor()));
  call.pop_back();

  // This is below autograd, and perhaps below a tracer, and neither is to see what follows.
  const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                               c10::default_excluded_set);
  const at::AutoGradMode record(true);
  Tensors leaves;
  for (size_t i = 0; i < call.size(); ++i) {
    if (!takes_gradient(call[i])) continue;
    call[i] = leaves.emplace_back(
        call[i].toTensor().detach().requires_grad_(!is_constant(op.schema().arguments()[i])));
  }
  const std::string& name = op.schema().name();
  named(name.substr(0, name.size() - kBackward.size())).callBoxed(call);
  backpropagate(tensors_in(call), given);
  for (Tensor& x : leaves) x = x.grad().defined() ? dense(x.grad()) : x.new_zeros(x.sizes());
  stack->emplace_back(leaves);
}

}  // namespace lambent::ops
