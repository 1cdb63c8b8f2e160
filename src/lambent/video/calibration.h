#pragma once

// Chooses the steps at which the stack is computed, and how each gap is forecast, by the quality of
// the final sample.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace lambent::video {

struct CalibrationGoal {
  int64_t steps = 0;
  std::optional<double> psnr;  ///< the least wanted; without it, `speedup` decides
  double speedup = 1;          ///< the steps over the computed steps
  int64_t trials = 0;          ///< about how many rows to try
};

struct Calibrated {
  std::string row;
  double psnr = 0;
};

/// `measure` gives the PSNR of sampling with a row, against sampling with no cache.
Calibrated calibrate(const CalibrationGoal& goal,
                     const std::function<double(const std::string&)>& measure);

}  // namespace lambent::video
