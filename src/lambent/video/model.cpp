#include "lambent/video/model.h"

#include <cmath>

#include "lambent/base/json.h"
#include "lambent/io/model_folder.h"
#include "lambent/state/weights.h"

namespace lambent::video {
namespace {

constexpr int64_t kScheduleVersion = 1;

/// Every family has it.
const Tensor& last_weight(const io::NamedTensors& weights) {
  require(weights.contains("proj_out.weight"), "the transformer lacks the tensor proj_out.weight.");
  return weights.at("proj_out.weight");
}

std::vector<double> sample_of(const io::NamedTensors& weights) {
  const Tensor first =
      io::aligned(last_weight(weights).flatten().slice(0, 0, 16)).to(at::kCPU, at::kDouble);
  return {first.const_data_ptr<double>(), first.const_data_ptr<double>() + first.numel()};
}

std::vector<int64_t> sizes_of(const Store& store) {
  int64_t parameters = 0;
  for (const LogicalTensor& tensor : store.tensors()) parameters += tensor.rows * tensor.columns;
  return {std::ssize(store.tensors()), parameters};
}

}  // namespace

Model::Model(const Path& folder, const Store::Options& options)
    : store_(options),
      denoiser_(models::Denoiser::make(store_, MappedFile(folder / "config.json").text(),
                                       (folder / "config.json").string())),
      sizes_(sizes_of(store_)) {
  const io::NamedTensors weights = io::read_weights(folder, kWeightsStem);
  load_weights(store_, weights, folder.string());
  sample_ = sample_of(weights);
}

Model::Model(const std::string& config, const io::NamedTensors& weights)
    : store_({last_weight(weights).device(), last_weight(weights).scalar_type(), /*trains=*/false}),
      denoiser_(models::Denoiser::make(store_, config, "the transformer")),
      sizes_(sizes_of(store_)) {
  for (const auto& [name, weight] : weights) {
    require(weight.device() == device() && !weight.is_meta(),
            "the transformer's weights must all be on one device, but ", name, " is on ",
            weight.device(), ".");
  }
  store_.borrow(match_weights(store_, weights, "the transformer"));
  sample_ = sample_of(weights);
}

std::string Model::schedule_file(const std::string& row) const {
  return OrderedJson{{"version", kScheduleVersion},
                     {"stack", row},
                     {"model", {{"sizes", sizes_}, {"sample", sample_}}}}
             .dump() +
         "\n";
}

std::string Model::scheduled_row(const Path& file) const {
  const Json json = read_json_object(file);
  const Fields fields(json, file.string());
  require(fields.get<int64_t>("version") <= kScheduleVersion, file.string(),
          " comes from a newer Lambent; upgrade to open it.");
  const Fields model = fields.object("model");
  const auto close = [](double a, double b) {
    return std::abs(a - b) <= 0.01 * std::abs(a) + 1e-6;
  };
  require(model.get<std::vector<int64_t>>("sizes") == sizes_ &&
              std::ranges::equal(model.get<std::vector<double>>("sample"), sample_, close),
          file.string(),
          " was made for another model; make one for this model with `lambent calibrate`.");
  return fields.get<std::string>("stack");
}

}  // namespace lambent::video
