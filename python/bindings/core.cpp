// lambent._core: the jobs. Options and reports cross as JSON.

#include "bindings.h"
#include "errors.h"
#include "lambent/base/pool.h"
#include "lambent/base/processes.h"
#include "lambent/kernels/dispatch.h"
#include "lambent/models/pretrained.h"
#include "lambent/state/assembler.h"
#include "lambent/tensor/device.h"
#include "lambent/train/evaluate.h"
#include "lambent/train/plan_job.h"
#include "lambent/train/sample.h"
#include "lambent/train/trainer.h"

namespace lambent::python {
namespace {

/// A collective: every rank gets every tensor.
std::map<std::string, Tensor> by_name(const Store& store,
                                      const std::function<Tensors(const Assembler&)>& pieces) {
  const Assembler assembler(store);
  const Tensors values = pieces(assembler);
  std::map<std::string, Tensor> tensors;
  for (size_t i = 0; i < store.tensors().size(); ++i)
    tensors[store.tensors()[i].name] = assembler.everywhere(i, values);
  return tensors;
}

void bind_trainer(py::module_& module) {
  py::class_<Stage>(module, "Stage")
      .def_readonly("context", &Stage::context)
      .def_readonly("sequences", &Stage::sequences)
      .def_readonly("held_out", &Stage::held_out)
      .def_readonly("batch", &Stage::batch)
      .def_property_readonly("steps", [](const Stage& stage) { return stage.schedule.steps; })
      .def_property_readonly("warmup", [](const Stage& stage) { return stage.schedule.warmup; })
      .def_property_readonly("lr", [](const Stage& stage) { return stage.schedule.peak; });
  py::class_<TrainJob>(module, "TrainJob")
      .def(py::init(
          [](std::string_view options, const Inputs& inputs, std::optional<int64_t> ranks) {
            const py::gil_scoped_release others_may_run;
            return TrainJob::plan(parse_options<TrainOptions>(options), inputs, ranks);
          }))
      .def_property_readonly("ranks", [](const TrainJob& job) { return job.layout.ranks(); })
      .def_property_readonly("layout", [](const TrainJob& job) { return job.layout.description(); })
      .def_readonly("stages", &TrainJob::stages)
      .def_readonly("remarks", &TrainJob::remarks);

  py::class_<Trainer>(module, "Trainer")
      .def(py::init([](const TrainJob& job, const Cluster& cluster) {
        const py::gil_scoped_release others_may_run;
        return std::make_unique<Trainer>(job, cluster);
      }))
      .def(
          "run",
          [](Trainer& trainer, const std::function<void(std::string)>& observer) {
            return trainer.run([&](const Report& report) { observer(to_json(report)); },
                               [] { return StopSignals::received() != 0; });
          },
          WithoutGil())
      .def(
          "step", [](Trainer& trainer) { return to_json(trainer.step()); }, WithoutGil())
      .def(
          "save_checkpoint", [](Trainer& trainer) { trainer.save_checkpoint(); }, WithoutGil())
      .def("options", [](const Trainer& trainer) { return options_json(trainer.options()); })
      .def_property_readonly("steps", &Trainer::steps)
      .def_property_readonly("steps_done", &Trainer::steps_done)
      .def_property_readonly("complete", &Trainer::complete)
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
            return by_name(trainer.store(),
                           [](const Assembler& a) { return a.field(&Store::Holding::weight); });
          },
          WithoutGil())
      .def(
          "gradients",
          [](const Trainer& trainer) {
            return by_name(trainer.store(), [&](const Assembler& /*unused*/) {
              return trainer.engine().gradients();
            });
          },
          WithoutGil());
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  translate_errors();
  module.def("instruction_sets", kernels::instruction_sets);
  module.def("instruction_set", kernels::instruction_set);
  module.def("set_instruction_set", kernels::set_instruction_set);
  module.def("uses_bf16", [](const std::string& precision, at::Device device) {
    return compute_type_for(precision, has_bf16_arithmetic(device)) == at::kBFloat16;
  });
  module.def("device_for", device_for);
  module.def("card_type", [] { return c10::DeviceTypeName(cards().type, /*lower_case=*/true); });
  module.def("use_card_kernels", [](bool use) { return std::exchange(cards().use_kernels, use); });
  module.def("has_card_kernels", [](at::Device device) { return card_kernels(device) != nullptr; });
  module.def("pooled_bytes", pool::used_bytes);
  module.def("empty_cache", pool::trim);
  bind_ranks(module);
  bind_optimizers(module);
  bind_booster(module);
  bind_video(module);

  py::class_<Inputs>(module, "Inputs")
      .def(py::init())
      .def(py::init<Path, Path, std::vector<Path>, std::vector<Path>>());
  bind_trainer(module);
  using Config = models::TransformerConfig;
  py::class_<Config>(module, "ModelConfig")
      .def(py::init(&models::read_config))
      .def_readonly("vocabulary", &Config::vocabulary)
      .def_property_readonly(
          "causal", [](const Config& c) { return c.objective == models::Objective::next_token; })
      .def_property_readonly(
          "classifier", [](const Config& c) { return c.objective == models::Objective::classify; })
      .def_property_readonly("image", [](const Config& c) {
        return c.image
                   ? std::optional(std::tuple(c.image->height, c.image->width, c.image->channels))
                   : std::nullopt;
      });
  module.def(
      "plan",
      [](std::string_view options, const Path& folder) {
        return to_json(list_plans(parse_options<PlanOptions>(options), folder));
      },
      WithoutGil());
  module.def("is_pretrained", models::is_pretrained);
  // Returns the number of ranks.
  module.def("check_model", [](const Path& model, std::optional<int64_t> context, bool yarn,
                               std::string_view layout, std::optional<int64_t> ranks) {
    return layout_for(parse_options<LayoutOptions>(layout), config_for(model, context, yarn), ranks)
        .ranks();
  });
  module.def(
      "evaluate",
      [](std::string_view options, const Inputs& inputs, const Cluster& cluster,
         const std::function<void(double)>& progress) {
        const auto [score, too_long] =
            evaluate(parse_options<EvalOptions>(options), inputs, cluster, progress);
        return std::tuple(score.loss, score.accuracy, score.labels, too_long);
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
