#include "lambent/video/calibration.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "lambent/base/error.h"
#include "lambent/base/random.h"
#include "lambent/reuse/schedule.h"

namespace lambent::video {
namespace {

using reuse::kCompute;

/// `computed` steps spread over the run. `early` above 1 crowds them at its start, and `late` at
/// its end.
std::string spread(int64_t steps, int64_t computed, char forecast, double early, double late) {
  std::string row(steps, forecast);
  int64_t at = -1;
  for (int64_t i = 0; i < computed; ++i) {
    const double even = static_cast<double>(i) / static_cast<double>(computed);
    const double place = 1 - std::pow(1 - std::pow(even, early), late);
    at = std::clamp<int64_t>(std::llround(place * static_cast<double>(steps)), at + 1,
                             steps - computed + i);
    row[at] = kCompute;
  }
  return row;
}

/// The same number of computed steps: one gap lends a step to another, or is forecast another way.
std::string neighbour(std::string row, Key key) {
  const auto pick = [&](std::string_view name, size_t count) {
    return key.at(name).bits() % count;
  };
  const size_t from = row.find_first_not_of(kCompute, pick("gap", row.size()));
  if (from == std::string::npos) return row;
  const char forecast = row[from];
  const size_t move = pick("move", 5);
  if (move < 2) {  // the computed step at one end of the gap moves into it
    const size_t end = move == 0 ? row.rfind(kCompute, from) : row.find(kCompute, from);
    if (end > 0 && end < row.size()) std::swap(row[end], row[move == 0 ? end + 1 : end - 1]);
    return row;
  }
  if (move < 4) {
    row.erase(from, 1);
    const size_t to = 1 + pick("to", row.size());
    return row.insert(to, 1, row[to - 1] == kCompute ? forecast : row[to - 1]);
  }
  const size_t first = row.rfind(kCompute, from) + 1;
  const size_t count = std::min(row.find(kCompute, from), row.size()) - first;
  return row.replace(first, count, count,
                     reuse::kForecasts[pick("order", reuse::kForecasts.size())]);
}

class Search {
 public:
  Search(int64_t steps, std::function<double(const std::string&)> measure)
      : steps_(steps), measure_(std::move(measure)) {}

  /// Some even and some uneven spreads, and then a climb from the best, until `enough` is reached.
  Calibrated best_with(int64_t computed, int64_t trials, double enough) {
    Calibrated best{.psnr = -INFINITY};
    const auto wanted = [&] { return trials > 0 && best.psnr < enough; };
    const auto consider = [&](const std::string& row) {
      if (!best.row.empty() && !wanted()) return;
      const auto [known, fresh] = measured_.try_emplace(row);
      if (fresh) known->second = measure_(row);
      trials -= fresh ? 1 : 0;
      // A tie is taken too, so that the climb can cross level ground.
      if (best.row.empty() || known->second >= best.psnr) best = {row, known->second};
    };
    for (const char forecast : std::string_view("lqr"))
      consider(spread(steps_, computed, forecast, 1.3, 1.3));
    const char forecast =
        best.row[std::min(best.row.find_first_not_of(kCompute), best.row.size() - 1)];
    for (const double early : {1.0, 1.6, 2.2}) {
      for (const double late : {1.0, 1.6, 0.7})
        consider(spread(steps_, computed, forecast, early, late));
    }
    const int64_t most_draws = 20 * trials;  // a short row has few neighbours
    for (int64_t draw = 0; draw < most_draws && wanted(); ++draw)
      consider(neighbour(best.row, Key(computed).at(draw)));
    return best;
  }

 private:
  int64_t steps_;
  std::function<double(const std::string&)> measure_;
  std::map<std::string, double> measured_;
};

}  // namespace

Calibrated calibrate(const CalibrationGoal& goal,
                     const std::function<double(const std::string&)>& measure) {
  Search search(goal.steps, measure);
  if (!goal.psnr) {
    const auto computed = static_cast<int64_t>(static_cast<double>(goal.steps) / goal.speedup);
    require(computed >= 1 && computed <= goal.steps, "a run of ", goal.steps, " steps can be 1 to ",
            goal.steps, " times as fast, not ", goal.speedup, ".");
    return search.best_with(computed, goal.trials, INFINITY);
  }
  Calibrated reached{std::string(goal.steps, kCompute), INFINITY};
  const int64_t rounds = std::bit_width(static_cast<uint64_t>(goal.steps));
  for (int64_t too_few = 0, enough = goal.steps; enough - too_few > 1;) {
    const int64_t middle = (too_few + enough) / 2;
    const Calibrated found = search.best_with(middle, goal.trials / rounds, *goal.psnr);
    (found.psnr >= *goal.psnr ? enough : too_few) = middle;
    if (enough == middle) reached = found;
  }
  return reached;
}

}  // namespace lambent::video
