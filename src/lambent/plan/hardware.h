#pragma once

#include "lambent/base/options.h"

namespace lambent::plan {

struct Hardware {
  bool cpu = true;
  int64_t memory = 0;  ///< of a rank
  int64_t ranks_per_node = 1;
  double operations = 0;  ///< a second, on a rank
  double link = 0;        ///< bytes a second from a rank, within its node
  double network = 0;     ///< bytes a second from a node

  /// For a rank among `size` that are `stride` apart, whose data goes round them in a ring.
  double rate(int64_t stride, int64_t size) const;
};

Hardware hardware_for(const PlanOptions& options);

}  // namespace lambent::plan
