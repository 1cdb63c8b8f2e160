#include "lambent/plan/planner.h"

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/engine/pipeline_schedule.h"
#include "lambent/models/stages.h"

namespace lambent::plan {
namespace {

std::vector<int64_t> allowed(std::optional<int64_t> wanted, std::vector<int64_t> values) {
  if (wanted) std::erase_if(values, [&](int64_t value) { return value != *wanted; });
  return values;
}

/// Completes a layout that has its stages and its grid, in each way.
void add_replicas(Layout l, int64_t context, const PlanOptions& o, std::vector<Layout>& layouts) {
  const int64_t replicas = o.ranks / l.ranks();
  for (const int64_t sequence : allowed(o.sequence, divisors(replicas))) {
    if (2 * sequence > context && !o.sequence) continue;
    l.sequence = sequence;
    l.data = replicas / sequence;
    // With one replica the stages of ZeRO are all the same.
    for (l.zero = o.zero.value_or(1); l.zero <= o.zero.value_or(replicas > 1 ? 3 : 1); ++l.zero)
      layouts.push_back(l);
  }
}

std::vector<Layout> layouts_within(const Workload& job, const PlanOptions& o) {
  std::optional<int64_t> rows, columns;
  if (!o.tensor.empty()) {
    const Layout grid = layout_for({.tensor = o.tensor});
    std::tie(rows, columns) = std::pair(grid.rows, grid.columns);
  }
  std::vector<Layout> layouts;
  for (const int64_t stages : allowed(o.pipeline, divisors(o.ranks))) {
    if (stages > job.config.layers + 1) continue;
    Layout l{.pipeline = stages,
             .first_blocks = models::first_blocks(job.config, stages, job.context)};
    for (const int64_t c : allowed(columns, possible_columns(job.config))) {
      if (o.ranks / stages % c != 0) continue;
      for (const int64_t r : allowed(rows, divisors(o.ranks / stages / c))) {
        std::tie(l.columns, l.rows) = std::pair(c, r);
        add_replicas(l, job.context, o, layouts);
      }
    }
  }
  return layouts;
}

class Timer {
 public:
  Timer(CostModel& costs, const Hardware& hardware) : costs_(costs), hardware_(hardware) {}

  /// Every stage is taken to be as slow as the slowest, and no transfer to hide behind work.
  Plan time(const Choice& choice) {
    Plan plan{choice, costs_.memory(choice)};
    for (const int64_t stage : costs_.telling_stages(choice.layout)) {
      const StageCosts costs = costs_.of(choice, stage);
      plan.sent_bytes = std::max(plan.sent_bytes, costs.traffic.total());
      plan.seconds =
          std::max(plan.seconds, working(choice, costs) + sending(choice.layout, costs.traffic));
    }
    plan.bubble = bubble(choice);
    plan.seconds /= 1 - plan.bubble;
    return plan;
  }

 private:
  double working(const Choice& choice, const StageCosts& costs) const {
    // A product on few tokens is bound by reading its weights.
    const auto tokens = static_cast<double>(choice.micro_batch * costs_.workload().context) /
                        static_cast<double>(choice.layout.sequence);
    const double efficiency = tokens / (tokens + (hardware_.cpu ? 32 : 256));
    const auto passes = static_cast<double>(choice.micro_batches(costs_.workload().batch) *
                                            (choice.recompute ? 4 : 3));
    return passes * costs.forward_operations / (hardware_.operations * efficiency);
  }

  double sending(const Layout& l, const Traffic& t) const {
    const auto seconds = [&](int64_t bytes, int64_t stride, int64_t size) {
      return static_cast<double>(bytes) / hardware_.rate(stride, size);
    };
    const int64_t grid = l.rows * l.columns;
    const int64_t in_stage = l.ranks() / l.pipeline;
    const int64_t among_replicas = l.zero == 3 ? l.columns : grid;
    return seconds(t.columns, 1, l.columns) + seconds(t.rows, l.columns, l.rows) +
           seconds(t.sequence, grid, l.sequence) +
           seconds(t.replicas, among_replicas, in_stage / among_replicas) +
           seconds(t.pipeline, in_stage, l.pipeline);
  }

  /// Once the pipeline is full, more micro-batches add no waiting.
  double bubble(const Choice& choice) {
    const int64_t stages = choice.layout.pipeline;
    const int64_t count = choice.micro_batches(costs_.workload().batch);
    const PipelineShape shape{stages, std::min(count, 2 * stages), choice.layout.defers()};
    const ActionTimes times{.backward = choice.recompute ? 2.0 : 1.0};
    const double each = times.forward + times.backward + times.weights;
    const auto [place, fresh] = waits_.try_emplace({stages, shape.micro_batches, choice.recompute});
    if (fresh)
      place->second = pipeline_span(shape, times) - each * static_cast<double>(shape.micro_batches);
    return place->second / (place->second + each * static_cast<double>(count));
  }

  CostModel& costs_;
  const Hardware& hardware_;
  std::map<std::tuple<int64_t, int64_t, bool>, double> waits_;
};

}  // namespace

std::vector<int64_t> possible_columns(const models::TransformerConfig& c) {
  const int64_t narrowest = std::min(
      {c.image ? c.image->patch_values() : c.vocabulary, c.width, c.embedding_width, c.mlp_width});
  std::vector<int64_t> columns = divisors(c.heads);
  std::erase_if(columns, [&](int64_t count) { return count > narrowest; });
  return columns;
}

int64_t micro_batch_within(CostModel& costs, Choice choice, int64_t typical, bool cpu,
                           int64_t bytes) {
  const Layout& layout = choice.layout;
  int64_t most = ceil_div(costs.workload().batch, layout.batch_parts());
  if (layout.pipeline > 1) most /= 4 * layout.pipeline;
  // More tokens gain little, and on a CPU they fall out of the cache. But each micro-batch moves
  // all offloaded weights.
  if (!costs.workload().offloads)
    most = std::min(most, (cpu ? 2048 : 32768) * layout.sequence / typical);
  for (choice.micro_batch = most; choice.micro_batch > 1;
       choice.micro_batch = choice.micro_batch * 3 / 4) {
    if (costs.memory(choice).total() <= usable(bytes)) return choice.micro_batch;
  }
  return 1;
}

std::vector<Plan> search(const Workload& workload, const Hardware& hardware, const PlanOptions& o) {
  CostModel costs(workload);
  Timer timer(costs, hardware);
  std::vector<Plan> plans;
  for (const Layout& layout : layouts_within(workload, o)) {
    for (const bool recompute : {false, true}) {
      Choice choice{layout, o.micro_batch.value_or(1), recompute};
      if (o.recompute.value_or(recompute) != recompute ||
          costs.memory(choice).total() > usable(hardware.memory))
        continue;
      if (!o.micro_batch)
        choice.micro_batch =
            micro_batch_within(costs, choice, workload.context, hardware.cpu, hardware.memory);
      plans.push_back(timer.time(choice));
      break;
    }
  }
  std::ranges::stable_sort(plans, {}, &Plan::seconds);
  return plans;
}

std::string way_to_fit(const Workload& workload, Hardware hardware, int64_t ranks) {
  const auto best = [&](const Workload& job, int64_t count) {
    const std::vector<Plan> plans = search(job, hardware, {.ranks = count});
    return plans.empty() ? "" : plans[0].choice.flags();
  };
  if (const std::string flags = best(workload, ranks); !flags.empty()) return "use " + flags;
  Workload offloaded = workload;
  offloaded.offloads = true;
  if (const std::string flags = best(offloaded, ranks); !flags.empty())
    return concat("use ", flags, " --offload ", hardware.cpu ? "disk" : "cpu");
  for (int64_t count = 2 * ranks; count <= 1 << 14; count *= 2) {
    if (const std::string flags = best(workload, count); !flags.empty())
      return "on more devices of this size, use " + flags;
  }
  return "no layout fits, so use a smaller model or --context";
}

}  // namespace lambent::plan
