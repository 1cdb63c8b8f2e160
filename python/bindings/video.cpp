
#include "bindings.h"
#include "lambent/train/inputs.h"
#include "lambent/video/calibration.h"
#include "lambent/video/flow.h"
#include "lambent/video/generation.h"
#include "lambent/video/quality.h"
#include "lambent/video/shapes.h"

namespace lambent::python {
namespace {

using Timesteps = std::vector<double>;

void bind_schedules(py::module_& module) {
  using reuse::PabOptions;
  py::class_<PabOptions>(module, "PabOptions")
      .def_readwrite("spatial", &PabOptions::spatial)
      .def_readwrite("temporal", &PabOptions::temporal)
      .def_readwrite("cross", &PabOptions::cross)
      .def_readwrite("low", &PabOptions::low)
      .def_readwrite("high", &PabOptions::high)
      .def_readwrite("mlp_timesteps", &PabOptions::mlp_timesteps)
      .def_readwrite("mlp_blocks", &PabOptions::mlp_blocks)
      .def_readwrite("mlp_steps", &PabOptions::mlp_steps);
  py::class_<reuse::Schedule>(module, "Schedule")
      .def(py::init<Timesteps>())
      .def_property_readonly("rows", [](const reuse::Schedule& schedule) {
        std::vector<std::tuple<std::string, int64_t, std::string>> rows;
        for (const auto& [site, row] : schedule.rows)
          rows.emplace_back(reuse::kKindNames[static_cast<size_t>(site.kind)], site.block, row);
        return rows;
      });
  module.def("stack_schedule", reuse::stack_schedule);
  module.def(
      "calibrate", [](int64_t steps, std::optional<double> psnr, double speedup, int64_t trials,
                      const std::function<double(const std::string&)>& measure) {
        const auto [row, reached] = video::calibrate({steps, psnr, speedup, trials}, measure);
        return std::pair(row, reached);
      });
}

void bind_generation(py::module_& module) {
  using video::Generation;
  using video::Model;
  py::class_<Model>(module, "VideoModel")
      .def(py::init<std::string, io::NamedTensors>())
      .def(py::init([](const Path& folder, const std::string& device,
                       const std::string& precision) {
        return std::make_unique<Model>(folder, store_options(device, precision, /*trains=*/false));
      }))
      .def("pab", [](const Model& model) { return model.denoiser().pab(); })
      .def("pab_schedule",
           [](const Model& model, const Timesteps& timesteps, const reuse::PabOptions& options) {
             return reuse::pab_schedule(model.denoiser().sites(), timesteps, options);
           })
      .def("schedule_file", &Model::schedule_file)
      .def("scheduled_row", &Model::scheduled_row);

  py::class_<Generation>(module, "Generation")
      .def(
          py::init([](const Model& model, const reuse::Schedule& schedule, const Cluster& cluster) {
            const py::gil_scoped_release others_may_run;
            return std::make_unique<Generation>(model, schedule, cluster.world);
          }),
          py::keep_alive<1, 2>())
      .def(
          "predict",
          [](Generation& run, int64_t step, const Tensor& latents, const Tensor& timesteps,
             const Tensor& text, const std::optional<std::pair<Tensor, Tensor>>& angles,
             bool temporal) {
            return run.predict(
                step,
                {latents, timesteps, text,
                 angles ? nn::Angles{angles->first, angles->second} : nn::Angles{}, temporal});
          },
          WithoutGil())
      .def(
          "sample_flow",
          [](Generation& run, const video::FlowOptions& options,
             const std::function<void(int64_t)>& progress) {
            return video::sample_flow(
                [&](int64_t step, const auto& input) {
                  progress(step);
                  return run.predict(step, input);
                },
                options, run.device());
          },
          WithoutGil())
      .def_property_readonly("seconds", &Generation::seconds)
      .def_property_readonly("sent_bytes", &Generation::sent_bytes)
      .def_property_readonly("stored_bytes",
                             [](const Generation& run) { return run.cache().peak_bytes(); })
      .def_property_readonly("skipped", [](const Generation& run) {
        std::map<std::string, std::pair<int64_t, int64_t>> named;
        for (const auto& [kind, tally] : run.cache().tallies())
          named[reuse::kKindNames[static_cast<size_t>(kind)]] = {tally.skipped, tally.all};
        return named;
      });
}

}  // namespace

void bind_video(py::module_& module) {
  using video::FlowOptions;
  py::class_<FlowOptions>(module, "FlowOptions")
      .def(py::init())
      .def_readwrite("prompt", &FlowOptions::prompt)
      .def_readwrite("negative_prompt", &FlowOptions::negative_prompt)
      .def_readwrite("steps", &FlowOptions::steps)
      .def_readwrite("frames", &FlowOptions::frames)
      .def_readwrite("guidance", &FlowOptions::guidance)
      .def_readwrite("seed", &FlowOptions::seed);
  bind_schedules(module);
  bind_generation(module);
  module.def("flow_timesteps", video::flow_timesteps);
  module.def("encode_shapes_prompt", video::shapes::encode);
  // The same sampler around another denoiser: predict(latents, timesteps, text).
  module.def("sample_flow", [](const FlowOptions& options,
                               const std::function<Tensor(Tensor, Tensor, Tensor)>& predict) {
    return video::sample_flow(
        [&](int64_t /*step*/, const auto& in) {
          return predict(in.latents, in.timesteps, in.text);
        },
        options, at::kCPU);
  });
  module.def("psnr", video::psnr);
  module.def("ssim", video::ssim);
}

}  // namespace lambent::python
