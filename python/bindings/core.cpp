// lambent._core: the jobs. Options and reports cross as JSON.

#include <pybind11/functional.h>
#include <pybind11/stl/filesystem.h>

#include "bindings.h"
#include "errors.h"
#include "lambent/base/pool.h"
#include "lambent/kernels/dispatch.h"
#include "lambent/train/evaluate.h"
#include "lambent/train/sample.h"
#include "lambent/train/trainer.h"

namespace lambent::python {
namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

template <class Value>
std::map<std::string, Tensor> by_name(const Store& store, const Value& value) {
  std::map<std::string, Tensor> tensors;
  for (size_t i = 0; i < store.tensors().size(); ++i) tensors[store.tensors()[i].name] = value(i);
  return tensors;
}

void bind_trainer(py::module_& module) {
  py::class_<Trainer>(module, "Trainer")
      .def(py::init([](std::string_view options, const Inputs& inputs) {
        const py::gil_scoped_release others_may_run;
        return std::make_unique<Trainer>(parse_options<TrainOptions>(options), inputs);
      }))
      .def(
          "run",
          [](Trainer& trainer, const std::function<void(std::string)>& observer) {
            trainer.run([&](const Report& report) { observer(to_json(report)); });
          },
          WithoutGil())
      .def(
          "step", [](Trainer& trainer) { return to_json(trainer.step()); }, WithoutGil())
      .def("options", [](const Trainer& trainer) { return options_json(trainer.options()); })
      .def_property_readonly("steps", &Trainer::steps)
      .def_property_readonly("sequences", &Trainer::sequences)
      .def_property_readonly("held_out", &Trainer::held_out)
      .def_property_readonly("parameters",
                             [](const Trainer& trainer) {
                               int64_t count = 0;
                               for (const LogicalTensor& tensor : trainer.store().tensors())
                                 count += tensor.rows * tensor.columns;
                               return count;
                             })
      .def(
          "weights",
          [](const Trainer& trainer) {
            const Store& store = trainer.store();
            return by_name(store,
                           [&](size_t i) { return store.assemble(i, &Store::Holding::weight); });
          },
          WithoutGil())
      .def(
          "gradients",
          [](const Trainer& trainer) {
            return by_name(trainer.store(), [&](size_t i) { return trainer.engine().gradient(i); });
          },
          WithoutGil());
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  translate_errors();
  module.def("instruction_sets", kernels::instruction_sets);
  module.def("instruction_set", kernels::instruction_set);
  module.def("set_instruction_set", kernels::set_instruction_set);
  module.def("has_bf16_arithmetic", kernels::has_bf16_arithmetic);
  module.def("empty_cache", pool::trim);
  bind_optimizers(module);

  py::class_<Inputs>(module, "Inputs")
      .def(py::init<Path, Path, std::vector<Path>, std::vector<Path>>());
  bind_trainer(module);
  module.def("check_model", [](const Path& model, std::optional<int64_t> context, bool yarn) {
    config_for(model, context, yarn);
  });
  module.def(
      "evaluate",
      [](std::string_view options, const Inputs& inputs,
         const std::function<void(double)>& progress) {
        const Score score = evaluate(parse_options<EvalOptions>(options), inputs, progress);
        return std::tuple(score.loss, score.accuracy, score.labels);
      },
      WithoutGil());
  module.def(
      "sample",
      [](std::string_view options, const std::vector<int64_t>& prompt, const Inputs& inputs,
         const std::function<void(int64_t)>& observer) {
        return sample(parse_options<SampleOptions>(options), prompt, inputs, observer);
      },
      WithoutGil());
}

}  // namespace lambent::python
