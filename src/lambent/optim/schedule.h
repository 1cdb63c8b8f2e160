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

/// A peak learning rate, and a warm-up in steps or, if below 1, as a share of the run.
struct Recipe {
  double lr = 0;
  double warmup = 0;
  std::string decay = "linear";

  /// For a run of `steps`, at `growth` times the batch at which these settings were tuned. The
  /// learning rate grows with the square root of the batch, and the warm-up's share of the run with
  /// the batch, up to a half. A count of warm-up steps is kept: at equal epochs that is the same.
  Schedule schedule(int64_t steps, double growth = 1) const;
};

}  // namespace lambent::optim
