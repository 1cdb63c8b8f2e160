// lambent._options: what the command line needs before it loads torch.

#include "lambent/base/options.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "errors.h"
#include "lambent/base/model_files.h"
#include "lambent/base/presets.h"
#include "lambent/base/run_folder.h"

namespace lambent::python {
namespace {

template <class Body>
std::string with_options_of(std::string_view job, const Body& body) {
  if (job == "train") return body(TrainOptions{});
  if (job == "prepare") return body(PrepareOptions{});
  if (job == "eval") return body(EvalOptions{});
  if (job == "plan") return body(PlanOptions{});
  if (job == "sample") return body(SampleOptions{});
  if (job == "video") return body(VideoOptions{});
  if (job == "calibrate") return body(CalibrateOptions{});
  if (job == "layout") return body(LayoutOptions{});
  fail("there is no job '", job, "'.");
}

}  // namespace

PYBIND11_MODULE(_options, module) {
  translate_errors();
  module.attr("version") = LAMBENT_VERSION;
  module.attr("torch_version") = LAMBENT_TORCH_VERSION;
  module.attr("cuda_architectures") = LAMBENT_CUDA_ARCHITECTURES;
  module.attr("most_ranks") = kMostRanks;
  module.attr("preprocessor_files") = kPreprocessorFiles;
  module.attr("template_folder") = kTemplateFolder;
  module.def("preset_config", preset_config);
  module.def("parse_bytes", [](const std::string& text) { return parse_bytes(text); });
  module.def("describe", [](std::string_view job) {
    return with_options_of(
        job, []<class Options>(const Options&) { return describe_options<Options>(); });
  });
  module.def("check", [](std::string_view job, std::string_view json) {
    return with_options_of(job, [&]<class Options>(const Options&) {
      const auto options = parse_options<Options>(json);
      if constexpr (std::is_same_v<Options, TrainOptions>) RunFolder::check(options);
      return options_json(options);
    });
  });
}

}  // namespace lambent::python
