#include <torch/csrc/autograd/python_variable.h>

#include "bindings.h"
#include "lambent/base/error.h"
#include "lambent/optim/step.h"

namespace lambent::python {
namespace {

using OptionalTensor = std::optional<Tensor>;

/// pybind11's cast would ask the class of each Parameter, which takes longer than a small update.
const Tensor& tensor_in(py::handle object) {
  if (!PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(THPVariableClass)))
    fail("optimizer: expected a tensor, not ", py::repr(object).cast<std::string>(), ".");
  return THPVariable_Unpack(object.ptr());
}

/// Reads a parameter's state, and writes back whatever had to be created or converted.
optim::State state_from(const py::dict& stored, const std::vector<py::str>& names,
                        const optim::Rule& rule, const Tensor& weight) {
  optim::State state;
  c10::SmallVector<const void*, 4> before;  // which the dict keeps alive
  state.fields(rule, [&](const char* /*name*/, Tensor& value) {
    const py::handle found = PyDict_GetItem(stored.ptr(), names[before.size()].ptr());
    if (found && !found.is_none()) value = tensor_in(found);
    before.push_back(value.unsafeGetTensorImpl());
  });
  state.prepare(rule, weight);
  state.fields(rule, [&, index = 0](const char* name, const Tensor& value) mutable {
    if (value.unsafeGetTensorImpl() != before[index++]) stored[name] = value;
  });
  return state;
}

/// Its options, and then its weights, their gradients and their states.
using ParameterGroup = std::tuple<py::dict, py::list, py::list, py::list>;

Tensor step(const std::string& kind, const std::vector<ParameterGroup>& groups,
            double max_gradient_norm, const OptionalTensor& gradient_scale,
            const OptionalTensor& skip, const std::optional<py::function>& sum_over_shards) {
  std::vector<optim::Rule> rules;
  rules.reserve(groups.size());  // slots point into it
  std::vector<optim::Slot> slots;
  for (const auto& [options, weights, gradients, states] : groups) {
    const optim::Rule& rule = rules.emplace_back(rule_from(kind, options));
    std::vector<py::str> names;
    optim::State().fields(
        rule, [&](const char* name, const Tensor& /*value*/) { names.emplace_back(name); });
    for (size_t i = 0; i < weights.size(); ++i) {
      const Tensor& weight = tensor_in(weights[i]);
      slots.push_back(
          {&rule, weight, tensor_in(gradients[i]), state_from(states[i], names, rule, weight)});
    }
  }
  optim::StepOptions options{gradient_scale.value_or(Tensor()), skip.value_or(Tensor()),
                             max_gradient_norm};
  if (sum_over_shards) {
    options.sum_over_shards = [&](const Tensor& sums) {
      const py::gil_scoped_acquire python;
      (*sum_over_shards)(sums);
    };
  }
  const py::gil_scoped_release others_may_run;
  return optim::step(slots, options);
}

}  // namespace

optim::Rule rule_from(const std::string& kind, const py::dict& given) {
  optim::Rule rule = kind == "lamb" ? optim::Rule(optim::LAMBOptions{}) : optim::LARSOptions{};
  const auto read = [&]<class Value>(const char* name, Value& value) {
    if (!given.contains(name)) return;
    try {
      value = given[name].cast<Value>();
    } catch (const py::cast_error&) {
      fail(name, " cannot be ", py::repr(given[name]).cast<std::string>(), ".");
    }
  };
  std::visit([&](auto& options) { options.fields(read); }, rule);
  optim::check(rule);
  return rule;
}

void bind_optimizers(py::module_& module) {
  module.def("check_rule",
             [](const std::string& kind, const py::dict& options) { rule_from(kind, options); });
  module.def("optimizer_step", step);
}

}  // namespace lambent::python
