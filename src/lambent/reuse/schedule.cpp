#include "lambent/reuse/schedule.h"

#include <algorithm>
#include <cmath>

#include "lambent/base/error.h"

namespace lambent::reuse {
namespace {

std::string attention_row(const std::vector<double>& timesteps, int64_t range,
                          const PabOptions& o) {
  std::string row(timesteps.size(), kCompute);
  for (size_t step = 0; step < row.size(); ++step) {
    if (step % range != 0 && o.low < timesteps[step] && timesteps[step] < o.high)
      row[step] = kReuse;
  }
  return row;
}

std::string mlp_row(const std::vector<double>& timesteps, const PabOptions& o) {
  std::string row(timesteps.size(), kCompute);
  for (size_t step = 0; step < row.size(); ++step) {
    const auto reached = [&](double t) {
      return timesteps[step] <= t && (step == 0 || timesteps[step - 1] > t);
    };
    if (row[step] != kCompute || std::ranges::none_of(o.mlp_timesteps, reached)) continue;
    for (size_t next = step + 1;
         next <= step + o.mlp_steps && next < row.size() && timesteps[next] > o.low; ++next)
      row[next] = kReuse;
  }
  return row;
}

}  // namespace

char Schedule::action(Site site, int64_t step) const {
  if (site.kind != Kind::stack && action({}, step) != kCompute) return kPassedOver;
  const auto row = rows.find(site);
  return row == rows.end() ? kCompute : row->second.at(step);
}

size_t Schedule::results_needed(Site site, int64_t step) const {
  size_t needed = 0;
  size_t fresher = 0;
  for (int64_t later = step + 1; later < std::ssize(timesteps) && fresher < kForecasts.size();
       ++later) {
    const char next = action(site, later);
    const size_t used = kForecasts.find(next) + 1;
    if (next == kCompute) ++fresher;
    if (used > fresher) needed = std::max(needed, used - fresher);
  }
  return needed;
}

Schedule pab_schedule(const std::vector<Site>& sites, std::vector<double> timesteps,
                      const PabOptions& o) {
  require(std::min({o.spatial, o.temporal, o.cross}) >= 1 && o.mlp_steps >= 0,
          "PAB's ranges must be at least 1, and its MLP steps at least 0.");
  Schedule schedule{std::move(timesteps)};
  const std::map<Kind, int64_t> ranges{
      {Kind::spatial, o.spatial}, {Kind::temporal, o.temporal}, {Kind::cross, o.cross}};
  for (const Site site : sites) {
    if (ranges.contains(site.kind)) {
      schedule.rows[site] = attention_row(schedule.timesteps, ranges.at(site.kind), o);
    } else if (site.block < o.mlp_blocks) {
      schedule.rows[site] = mlp_row(schedule.timesteps, o);
    }
  }
  return schedule;
}

Schedule stack_schedule(const std::string& row, std::vector<double> timesteps) {
  require(row.starts_with(kCompute) &&
              row.find_first_not_of(concat(kCompute, kForecasts)) == std::string::npos,
          "a schedule's row must start with c, and have only the letters c, r, l and q.");
  const size_t steps = timesteps.size();
  std::string stretched;
  for (size_t step = 0; step < steps; ++step) {
    // It stands for the old steps [first, end), and is computed if any of those was.
    const size_t first = (step * row.size() + steps - 1) / steps;
    const size_t end = ((step + 1) * row.size() + steps - 1) / steps;
    const size_t forecast = row.find_first_not_of(kCompute, std::min(first, row.size() - 1));
    stretched +=
        row.find(kCompute, first) < end || forecast == std::string::npos ? kCompute : row[forecast];
  }
  return {std::move(timesteps), {{Site{}, stretched}}};
}

}  // namespace lambent::reuse
