#include "lambent/train/plan_job.h"

#include "lambent/base/json.h"
#include "lambent/train/inputs.h"

namespace lambent {
namespace {

DryRun worst_dry_run(const plan::Workload& workload, const plan::Choice& choice) {
  const Layout& layout = choice.layout;
  DryRun worst;
  for (const int64_t stage : plan::CostModel(workload).telling_stages(layout)) {
    const DryRun run =
        dry_run(workload, choice, (stage + 1) * (layout.ranks() / layout.pipeline) - 1);
    worst = {std::max(worst.peak_bytes, run.peak_bytes),
             std::max(worst.sent_bytes, run.sent_bytes)};
  }
  return worst;
}

}  // namespace

std::vector<ListedPlan> list_plans(const PlanOptions& o, const Path& folder) {
  check_options(o);
  models::TransformerConfig config =
      config_for(folder.empty() ? Path(o.model) : folder, o.context, /*yarn=*/false);
  if (config.outputs() == 0) config = models::with_classes(config, {"one", "another"});
  const plan::Workload workload{config, context_for(o.context, {}, config),
                                o.batch.value_or(std::max<int64_t>(o.ranks, 8)),
                                o.precision == "bf16" ? at::kBFloat16 : at::kFloat, o.optimizer};
  const plan::Hardware hardware = plan::hardware_for(o);
  std::vector<plan::Plan> plans = plan::search(workload, hardware, o);
  if (plans.empty()) {
    fail("no such layout on ", o.ranks, " ranks fits in ", in_words(hardware.memory), "; ",
         plan::way_to_fit(workload, hardware, o.ranks), ".");
  }
  plans.resize(std::min(std::ssize(plans), o.top));

  std::vector<ListedPlan> listed;
  for (const plan::Plan& plan : plans) {
    listed.push_back({plan, concat(plan.choice.flags(), " --batch ", workload.batch, " --context ",
                                   workload.context, " --optimizer ", o.optimizer, " --precision ",
                                   o.precision)});
    if (o.dry_run) listed.back().dry_run = worst_dry_run(workload, plan.choice);
  }
  return listed;
}

std::string to_json(const std::vector<ListedPlan>& plans) {
  OrderedJson all = OrderedJson::array();
  for (const auto& [plan, flags, dry] : plans) {
    const Layout& l = plan.choice.layout;
    const plan::Memory& m = plan.memory;
    OrderedJson entry{{"options",
                       {{"ranks", l.ranks()},
                        {"pipeline", l.pipeline},
                        {"tensor", concat(l.rows, "x", l.columns)},
                        {"sequence", l.sequence},
                        {"zero", l.zero},
                        {"micro_batch", plan.choice.micro_batch},
                        {"recompute", plan.choice.recompute}}},
                      {"data", l.data},
                      {"memory",
                       {{"weights", m.weights},
                        {"gradients", m.gradients},
                        {"optimizer", m.optimizer},
                        {"activations", m.activations},
                        {"buffers", m.buffers}}},
                      {"peak_bytes", m.total()},
                      {"sent_bytes", plan.sent_bytes},
                      {"bubble", plan.bubble},
                      {"seconds", plan.seconds},
                      {"flags", flags}};
    if (dry) entry["dry_run"] = {{"peak_bytes", dry->peak_bytes}, {"sent_bytes", dry->sent_bytes}};
    all.push_back(entry);
  }
  return all.dump();
}

}  // namespace lambent
