#include "bindings.h"
#include "lambent/base/error.h"
#include "lambent/engine/booster.h"
#include "lambent/engine/checkpoint.h"

namespace lambent::python {
namespace {

using OptionalTensor = std::optional<Tensor>;

/// Options that are not given keep their C++ defaults.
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

/// Reads a parameter's state, and writes back whatever had to be created or converted.
optim::State state_from(const py::dict& stored, const optim::Rule& rule, const Tensor& weight) {
  optim::State state;
  std::vector<const void*> before;
  state.fields(rule, [&](const char* name, Tensor& value) {
    const py::handle found = PyDict_GetItemString(stored.ptr(), name);
    if (found && !found.is_none()) value = found.cast<Tensor>();
    before.push_back(value.unsafeGetTensorImpl());
  });
  const optim::State kept = state;  // so that no address in `before` is reused
  state.prepare(rule, weight);
  state.fields(rule, [&, index = 0](const char* name, const Tensor& value) mutable {
    if (value.unsafeGetTensorImpl() != before[index++]) stored[name] = value;
  });
  return state;
}

using Item = std::tuple<Tensor, Tensor, py::dict>;  // weight, gradient, state
using ParameterGroup = std::pair<py::dict, std::vector<Item>>;

Tensor step(const std::string& kind, const std::vector<ParameterGroup>& groups,
            double max_gradient_norm, const OptionalTensor& gradient_scale,
            const OptionalTensor& skip, const std::optional<py::function>& sum_over_shards) {
  std::vector<optim::Rule> rules;
  rules.reserve(groups.size());  // slots point into it
  std::vector<optim::Slot> slots;
  for (const auto& [options, items] : groups) {
    const optim::Rule& rule = rules.emplace_back(rule_from(kind, options));
    for (const auto& [weight, gradient, state] : items) {
      slots.push_back({&rule, weight, gradient, state_from(state, rule, weight)});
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

using Offload = std::pair<std::optional<Path>, int64_t>;  // a folder, and the bytes that stay
using Groups = std::vector<py::dict>;

std::vector<optim::Rule> rules_from(const std::string& kind, const Groups& groups) {
  std::vector<optim::Rule> rules;
  for (const py::dict& group : groups) rules.push_back(rule_from(kind, group));
  return rules;
}

void bind_booster(py::module_& module) {
  py::class_<ModelParameter>(module, "ModelParameter")
      .def(py::init<std::string, Tensor, std::optional<size_t>>());
  py::class_<Booster>(module, "Booster")
      .def(py::init([](const std::vector<ModelParameter>& parameters, const std::string& kind,
                       const Groups& groups, int64_t zero, bool bf16, const Cluster& cluster,
                       const Cluster& host, const std::optional<Offload>& offload) {
        const auto rules = rules_from(kind, groups);
        const py::gil_scoped_release others_may_run;
        BoostOptions options{zero, bf16};
        if (offload) {
          options.pager = std::make_shared<Pager>(parameters.at(0).tensor.device(), offload->first);
          options.resident_bytes = offload->second;
        }
        return std::make_unique<Booster>(parameters, rules, options, cluster, host.world);
      }))
      .def("step",
           [](Booster& booster, const std::string& kind, const Groups& groups, double clip) {
             const auto rules = rules_from(kind, groups);
             const py::gil_scoped_release others_may_run;
             return booster.step(rules, clip);
           })
      .def("sharded", &Booster::sharded)
      .def("fetch", &Booster::fetch, WithoutGil())
      .def("set_stand_in", &Booster::set_stand_in)
      .def("adopt_gradient", &Booster::adopt_gradient, WithoutGil())
      .def("add_gradient", &Booster::add_gradient, WithoutGil())
      .def("zero_gradient", &Booster::zero_gradient)
      .def("end_pass", &Booster::end_pass, WithoutGil())
      .def("meet", &Booster::meet, WithoutGil())
      .def("wait", &Booster::wait, WithoutGil())
      .def("gradient_norm", &Booster::gradient_norm, WithoutGil())
      .def("scale_gradient", &Booster::scale_gradient, WithoutGil())
      .def("whole", &Booster::whole, WithoutGil())
      .def("assign", &Booster::assign, WithoutGil())
      .def("state_names", &Booster::state_names)
      .def_property("updates", &Booster::updates, &Booster::set_updates)
      .def("save", &Booster::save, WithoutGil())
      .def("load", &Booster::load, WithoutGil());
  module.def("checkpoint_run", checkpoint_run);
}

}  // namespace

void bind_optimizers(py::module_& module) {
  module.def("check_rule",
             [](const std::string& kind, const py::dict& options) { rule_from(kind, options); });
  module.def("optimizer_step", step);
  bind_booster(module);
}

}  // namespace lambent::python
