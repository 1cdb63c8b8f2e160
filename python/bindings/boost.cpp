#include "bindings.h"
#include "lambent/engine/booster.h"
#include "lambent/engine/checkpoint.h"

namespace lambent::python {
namespace {

using Offload = std::pair<std::optional<Path>, int64_t>;  // a folder, and the bytes that stay
using Groups = std::vector<py::dict>;

std::vector<optim::Rule> rules_from(const std::string& kind, const Groups& groups) {
  std::vector<optim::Rule> rules;
  for (const py::dict& group : groups) rules.push_back(rule_from(kind, group));
  return rules;
}

}  // namespace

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

}  // namespace lambent::python
