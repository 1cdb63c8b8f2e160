#include "lambent/engine/pipeline_schedule.h"

#include <algorithm>
#include <array>

namespace lambent {

std::vector<Action> pipeline_schedule(const PipelineShape& shape, int64_t stage) {
  const int64_t lead = shape.stages - 1 - stage;
  const int64_t lag = shape.zero_bubble ? stage : 0;
  std::vector<Action> actions;
  for (int64_t backward = -lead; backward < shape.micro_batches + lag; ++backward) {
    for (const Action action : {Action{Action::kForward, backward + lead},
                                {Action::kBackward, backward},
                                {Action::kWeights, backward - lag}}) {
      if (action.micro_batch >= 0 && action.micro_batch < shape.micro_batches)
        actions.push_back(action);
    }
  }
  return actions;
}

double pipeline_span(const PipelineShape& shape, ActionTimes times) {
  if (!shape.zero_bubble) times = {times.forward, times.backward + times.weights, 0};
  const std::array durations{times.forward, times.backward, times.weights};
  struct Progress {
    std::vector<Action> actions;
    size_t next = 0;
    double clock = 0;
    std::array<std::vector<double>, 3> ends;  // of each kind, by micro-batch
  };
  std::vector<Progress> stages;
  for (int64_t stage = 0; stage < shape.stages; ++stage)
    stages.push_back({pipeline_schedule(shape, stage)});

  while (std::ranges::any_of(stages, [](const Progress& p) { return p.next < p.actions.size(); })) {
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      for (Progress& p = stages[stage]; p.next < p.actions.size(); ++p.next) {
        const auto [kind, index] = p.actions[p.next];
        const int64_t source = stage + (kind == Action::kForward ? -1 : 1);
        if (kind != Action::kWeights && source >= 0 && source < shape.stages) {
          const std::vector<double>& ready = stages[source].ends[kind];
          if (index >= std::ssize(ready)) break;
          p.clock = std::max(p.clock, ready[index]);
        }
        p.ends[kind].push_back(p.clock += durations[kind]);
      }
    }
  }
  return std::ranges::max(stages, {}, &Progress::clock).clock;
}

}  // namespace lambent
