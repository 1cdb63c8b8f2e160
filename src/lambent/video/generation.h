#pragma once

#include "lambent/video/model.h"

namespace lambent::video {

/// One run of a sampler through a denoiser. All that is reused lives here, so none of it can reach
/// another run. Every rank of the group makes the same calls, with the same input.
class Generation {
 public:
  Generation(const Model& model, reuse::Schedule schedule, Group group = {});

  /// If the text or the size has changed since the last step, what was stored is dropped.
  Tensor predict(int64_t step, const models::DenoiserInput& input);

  at::Device device() const { return model_.device(); }
  const reuse::Cache& cache() const { return cache_; }
  /// Spent in predict().
  double seconds() const { return seconds_; }
  int64_t sent_bytes() const { return group_.sent_bytes() - sent_before_; }

 private:
  void check_ranks_agree(const Tensor& x) const;

  const Model& model_;
  reuse::Cache cache_;
  Group group_;
  int64_t sent_before_;
  double seconds_ = 0;
  Tensor text_;
  std::vector<int64_t> shape_;
};

}  // namespace lambent::video
