#pragma once

#include "lambent/plan/costs.h"

namespace lambent::plan {

constexpr int64_t kWide = sizeof(float);

/// Bytes that are needed for a moment, on top of the activations that are kept.
struct Moments {
  int64_t in_the_head = 0, in_a_block = 0;
};

/// Adds what the activations cost a rank of this stage: their memory, their traffic and their work.
Moments add_pass_costs(const Workload& workload, const Choice& choice, int64_t stage,
                       StageCosts& costs);

}  // namespace lambent::plan
