#include "lambent/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lambent::optim {

double Schedule::operator()(int64_t step) const {
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (decay == "constant") return peak;
  const double done = static_cast<double>(step - warmup - 1) / static_cast<double>(steps - warmup);
  return peak * (decay == "cosine" ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done);
}

Schedule Recipe::schedule(int64_t steps, double growth) const {
  constexpr double kLargestShare = 0.5;
  const auto length = static_cast<double>(steps);
  const double as_tuned = warmup < 1 ? warmup * length : warmup / growth;
  const double grown = std::min(as_tuned * growth, std::max(as_tuned, kLargestShare * length));
  return {lr * std::sqrt(growth), std::llround(grown), steps, decay};
}

}  // namespace lambent::optim
