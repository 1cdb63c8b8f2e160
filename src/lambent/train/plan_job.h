#pragma once

#include "lambent/base/options.h"
#include "lambent/plan/planner.h"
#include "lambent/train/dry_run.h"

namespace lambent {

struct ListedPlan {
  plan::Plan plan;
  std::string flags;              ///< for `lambent train`
  std::optional<DryRun> dry_run;  ///< the worst of its stages
};

/// `lambent plan`: the layouts that fit, best first. Throws, with what would do, if none does.
/// `folder` stands in for options.model.
std::vector<ListedPlan> list_plans(const PlanOptions& options, const Path& folder = {});

std::string to_json(const std::vector<ListedPlan>& plans);

}  // namespace lambent
