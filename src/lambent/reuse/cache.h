#pragma once

#include <deque>
#include <functional>

#include "lambent/reuse/schedule.h"
#include "lambent/tensor/tensor.h"

namespace lambent::reuse {

/// What one generation carries from step to step.
class Cache {
 public:
  struct Tally {
    int64_t skipped = 0, all = 0;
  };

  explicit Cache(Schedule schedule) : schedule_(std::move(schedule)) {}

  const Schedule& schedule() const { return schedule_; }
  void go_to(int64_t step) { step_ = step; }
  /// Forgets everything. A site with nothing stored is computed, whatever the schedule says.
  void clear();

  /// compute(), or what stands in for it at this step.
  Tensors visit(Site site, const std::function<Tensors()>& compute);
  /// Whether a visit would only pass on compute()'s result.
  bool ignores(Site site) const { return !schedule_.rows.contains(site); }

  /// Something that depends on the prompt and the size alone, made once.
  const Tensors& once(const void* owner, const std::function<Tensors()>& make);

  const std::map<Kind, Tally>& tallies() const { return tallies_; }
  /// The most that stored results took at one time.
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Result {
    double timestep;
    Tensors values;
  };

  static Tensors forecast(const std::deque<Result>& results, size_t count, double timestep);

  Schedule schedule_;
  int64_t step_ = 0;
  std::map<Site, std::deque<Result>> results_;  // the latest first
  std::map<const void*, Tensors> constants_;
  std::map<Kind, Tally> tallies_;
  int64_t bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace lambent::reuse
