#pragma once

// Fits a job to the memory that there is, before any of it is taken.

#include "lambent/train/job.h"

namespace lambent {

/// This rank's share of the memory that is free on its device, or what is left of `limit`.
/// All ranks call it, and all get the least.
int64_t free_bytes(at::Device device, const Group& world, const std::string& limit = {});

/// What micro-batches are chosen to fill. On a card that leaves room for what the cost model does
/// not count: the vendor's workspaces, a larger chunk of logits, and the ATen forms' temporaries.
int64_t room_to_plan(int64_t free, at::Device device);

/// Runs work(). If a card's memory runs out, throws an Error with this advice.
void advise_on_memory(const std::string& advice, const std::function<void()>& work);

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

/// "1.5 GiB" or "300 MiB".
std::string in_words(int64_t bytes);

}  // namespace lambent
