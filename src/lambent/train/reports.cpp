#include "lambent/train/reports.h"

#include <algorithm>

#include "lambent/base/json.h"

namespace lambent {
namespace {

/// "mlp.up_proj" from "model.layers.3.mlp.up_proj.weight"; "wte" from "transformer.wte.weight".
std::string kind_of(const std::string& name) {
  const std::string module = name.substr(0, name.rfind('.'));
  for (size_t dot = module.find('.'); dot != std::string::npos; dot = module.find('.', dot + 1)) {
    if (std::isdigit(module[dot + 1]) != 0) return module.substr(module.find('.', dot + 1) + 1);
  }
  return module.substr(module.rfind('.') + 1);
}

}  // namespace

std::string to_json(const Report& report) {
  if (const auto* r = std::get_if<EvalReport>(&report)) {
    return OrderedJson{{"step", r->step},
                       {"eval_loss", r->score.loss},
                       {"eval_accuracy", r->score.accuracy},
                       {"eval_tokens", r->score.labels}}
        .dump();
  }
  if (const auto* r = std::get_if<CheckpointReport>(&report)) {
    return OrderedJson{{"step", r->step}, {"checkpoint", r->folder.string()}}.dump();
  }
  const auto& r = std::get<StepReport>(report);
  OrderedJson line{{"step", r.step},
                   {"loss", r.loss},
                   {"grad_norm", r.grad_norm},
                   {"lr", r.lr},
                   {"tokens", r.tokens},
                   {"seconds", r.seconds},
                   {"peak_bytes", r.peak_bytes},
                   {"sent_bytes", r.sent_bytes}};
  if (r.skipped) line["skipped"] = true;
  if (!r.trust_ratios.empty()) line["trust_ratios"] = r.trust_ratios;
  return line.dump();
}

std::map<std::string, double> ratios_by_kind(const std::vector<LogicalTensor>& tensors,
                                             const std::vector<double>& ratios) {
  std::map<std::string, std::vector<double>> kinds;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].vector) kinds[kind_of(tensors[i].name)].push_back(ratios[i]);
  }
  std::map<std::string, double> medians;
  for (auto& [kind, values] : kinds) {
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::ranges::nth_element(values, middle);
    medians[kind] = *middle;
  }
  return medians;
}

}  // namespace lambent
