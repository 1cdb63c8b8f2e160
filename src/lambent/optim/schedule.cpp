#include "lambent/optim/schedule.h"

#include <cmath>
#include <numbers>

namespace lambent::optim {

double Schedule::operator()(int64_t step) const {
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (decay == "constant") return peak;
  const double done = static_cast<double>(step - warmup - 1) / static_cast<double>(steps - warmup);
  return peak * (decay == "cosine" ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done);
}

}  // namespace lambent::optim
