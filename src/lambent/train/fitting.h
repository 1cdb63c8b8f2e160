#pragma once

// Fits a job to the memory that there is, before any of it is taken.

#include "lambent/train/job.h"

namespace lambent {

struct Fit {
  Store::Options store;
  std::vector<int64_t> micro_batches;  ///< for each stage of the run
  int64_t resident_bytes = 0;          ///< of what is offloaded
};

/// All ranks call it. Throws, with options that would do, if the job clearly cannot fit.
Fit fit_in_memory(const TrainJob& job, const Group& world);

/// For --layout auto: writes the planner's first choice into the options. `ranks` is how many a
/// launcher started.
void choose_layout(TrainJob& job, std::optional<int64_t> ranks);

}  // namespace lambent
