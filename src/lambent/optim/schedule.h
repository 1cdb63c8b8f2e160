#pragma once

#include <cstdint>
#include <string>

namespace lambent::optim {

/// A linear warm-up from zero, then a decay that would reach zero one step after the last.
struct Schedule {
  double peak = 0;
  int64_t warmup = 0;
  int64_t steps = 1;
  std::string decay = "linear";  ///< or "cosine" or "constant"

  /// The learning rate of a step, counted from 1.
  double operator()(int64_t step) const;
};

}  // namespace lambent::optim
