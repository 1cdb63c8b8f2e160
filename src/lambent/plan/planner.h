#pragma once

#include "lambent/plan/costs.h"
#include "lambent/plan/hardware.h"

namespace lambent::plan {

/// What tensors may take of some memory. The rest is for the gaps between them.
constexpr int64_t usable(int64_t bytes) { return bytes / 10 * 9; }

/// The numbers of columns that the model can be split over.
std::vector<int64_t> possible_columns(const models::TransformerConfig& config);

/// Sequences for a rank to work on at a time: enough for full speed if they have `typical` tokens,
/// and few enough to fill a pipeline and to fit in `bytes`. At least one.
int64_t micro_batch_within(CostModel& costs, Choice choice, int64_t typical, bool cpu,
                           int64_t bytes);

struct Plan {
  Choice choice;
  Memory memory;           ///< on the worst rank
  int64_t sent_bytes = 0;  ///< by the worst rank
  double bubble = 0;       ///< the share of the step in which a stage waits
  double seconds = 0;
};

/// The layouts on options.ranks that fit, within the options' limits, quickest first.
std::vector<Plan> search(const Workload& workload, const Hardware& hardware,
                         const PlanOptions& options);

/// For a run that does not fit: the options with which it would, as a phrase.
std::string way_to_fit(const Workload& workload, Hardware hardware, int64_t ranks);

}  // namespace lambent::plan
