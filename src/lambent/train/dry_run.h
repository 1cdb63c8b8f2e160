#pragma once

#include "lambent/plan/costs.h"

namespace lambent {

struct DryRun {
  int64_t peak_bytes = 0, sent_bytes = 0;
};

/// A step on one rank of any layout, through the model's own code, on tensors that have no values
/// and with groups that have no peers.
DryRun dry_run(const plan::Workload& workload, const plan::Choice& choice, int64_t rank);

}  // namespace lambent
