#include "lambent/tensor/autograd.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "lambent/base/error.h"

namespace lambent::ops {
namespace {

using torch::autograd::AutogradContext;

struct Recipe : torch::CustomClassHolder {
  Backward backward;
  std::vector<bool> defined_inputs;
};

struct Results {
  Tensors outputs;
  Tensors saved;
};

struct LambentOperation : torch::autograd::Function<LambentOperation> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/, Results* results,
                         const c10::intrusive_ptr<Recipe>& recipe) {
    context->set_materialize_grads(false);
    context->save_for_backward(std::move(results->saved));
    context->saved_data["recipe"] = c10::IValue::make_capsule(recipe);
    return std::move(results->outputs);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    require(!at::GradMode::is_enabled(),
            "Lambent's fused operations have no second derivative; call backward without "
            "create_graph=True.");
    const auto capsule = context->saved_data["recipe"].toCapsule();
    const auto& recipe = dynamic_cast<const Recipe&>(*capsule);
    Tensors all(recipe.defined_inputs.size());
    if (std::ranges::any_of(gradients, &Tensor::defined)) {
      all = recipe.backward(context->get_saved_variables(), gradients);
      all.resize(recipe.defined_inputs.size());
    }
    Tensors result;
    for (size_t i = 0; i < all.size(); ++i) {
      if (recipe.defined_inputs[i]) result.push_back(std::move(all[i]));
    }
    result.resize(result.size() + 2);  // forward's other two arguments
    return result;
  }
};

}  // namespace

bool wants_gradient(const Tensor& x) {
  return x.defined() && x.requires_grad() && at::GradMode::is_enabled();
}

Tensors attach_backward(const Tensors& inputs, Tensors outputs, const Tensors& saved,
                        Backward backward) {
  if (std::ranges::none_of(inputs, wants_gradient)) return outputs;
  const auto recipe = c10::make_intrusive<Recipe>();
  recipe->backward = std::move(backward);
  Tensors defined;
  for (const Tensor& input : inputs) {
    recipe->defined_inputs.push_back(input.defined());
    if (input.defined()) defined.push_back(input);
  }
  Results results{std::move(outputs), saved};
  return LambentOperation::apply(at::TensorList(defined), &results, recipe);
}

void backpropagate(const Tensors& outputs, const Tensors& gradients) {
  Tensors roots;
  Tensors given;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!gradients[i].defined() || !outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    given.push_back(gradients[i]);
  }
  torch::autograd::backward(roots, given);
}

Tensors recompute(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
  Tensors outputs;
  {
    const at::NoGradGuard no_grad;
    outputs = function(inputs);
  }
  const auto backward = [function](const Tensors& saved, const Tensors& gradients) {
    const at::AutoGradMode record(true);
    Tensors leaves;
    for (const Tensor& x : saved) leaves.push_back(x.defined() ? x.detach().requires_grad_() : x);
    backpropagate(function(leaves), gradients);
    for (Tensor& leaf : leaves) leaf = leaf.defined() ? leaf.grad() : leaf;
    return leaves;
  };
  return attach_backward(inputs, std::move(outputs), inputs, backward);
}

}  // namespace lambent::ops
