#include "lambent/reuse/cache.h"

#include <algorithm>

namespace lambent::reuse {
namespace {

int64_t bytes_of(const Tensors& values) {
  int64_t bytes = 0;
  for (const Tensor& x : values) bytes += x.defined() ? static_cast<int64_t>(x.nbytes()) : 0;
  return bytes;
}

}  // namespace

void Cache::clear() {
  results_.clear();
  constants_.clear();
  bytes_ = 0;
}

Tensors Cache::forecast(const std::deque<Result>& results, size_t count, double timestep) {
  if (count == 1) return results[0].values;
  Tensors sums;
  for (size_t i = 0; i < count; ++i) {
    double weight = 1;  // Lagrange's
    for (size_t j = 0; j < count; ++j) {
      if (j == i) continue;
      if (results[i].timestep == results[j].timestep)
        return results[0].values;  // as Heun's sampler repeats them
      weight *= (timestep - results[j].timestep) / (results[i].timestep - results[j].timestep);
    }
    for (size_t part = 0; const Tensor& x : results[i].values) {
      i == 0 ? sums.emplace_back(pooled_copy(x, sum_type(x))).mul_(weight)
             : sums[part++].add_(x, weight);
    }
  }
  return sums;
}

Tensors Cache::visit(Site site, const std::function<Tensors()>& compute) {
  std::deque<Result>& results = results_[site];
  const double timestep = schedule_.timesteps.at(step_);
  const size_t count = std::min(kForecasts.find(schedule_.action(site, step_)) + 1, results.size());
  Tensors values = count > 0 ? forecast(results, count, timestep) : compute();
  if (count == 0) {
    results.push_front({timestep, values});
    bytes_ += bytes_of(values);
  }
  for (const size_t needed = schedule_.results_needed(site, step_); results.size() > needed;
       results.pop_back()) {
    bytes_ -= bytes_of(results.back().values);
  }
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  ++tallies_[site.kind].all;
  tallies_[site.kind].skipped += count > 0 ? 1 : 0;
  return values;
}

const Tensors& Cache::once(const void* owner, const std::function<Tensors()>& make) {
  if (!constants_.contains(owner)) constants_[owner] = make();
  return constants_[owner];
}

}  // namespace lambent::reuse
