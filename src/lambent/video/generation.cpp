#include "lambent/video/generation.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <chrono>

#include "lambent/base/checksum.h"
#include "lambent/base/error.h"
#include "lambent/mesh/collectives.h"

namespace lambent::video {

Generation::Generation(const Model& model, reuse::Schedule schedule, Group group)
    : model_(model),
      cache_(std::move(schedule)),
      group_(std::move(group)),
      sent_before_(group_.sent_bytes()) {
  uint64_t sum = checksum(std::as_bytes(std::span(cache_.schedule().timesteps)));
  for (const auto& [site, row] : cache_.schedule().rows)
    sum = checksum(std::as_bytes(std::span(row)), sum);
  require(!group_.first_to_differ(sum),
          "the ranks have different steps or cache settings; give all the same.");
}

void Generation::check_ranks_agree(const Tensor& x) const {
  if (group_.alone()) return;
  // Sums over all of it, which rounding on another chip changes little.
  constexpr int64_t kSums = 32;
  const Tensor flat = x.flatten().to(at::kFloat);
  const Tensor sums = at::constant_pad_nd(flat, {0, round_up(flat.numel(), kSums) - flat.numel()})
                          .view({-1, kSums})
                          .sum(0, /*keepdim=*/true);
  const Tensor all = all_gather(sums, group_);
  require(!(all.sub(all[0]).norm().item<double>() > 0.05 * all.norm().item<double>()),
          "the ranks have different latents or prompts; give each the same prompt, and a generator "
          "with the same seed.");
}

Tensor Generation::predict(int64_t step, const models::DenoiserInput& input) {
  require(step >= 0 && step < std::ssize(cache_.schedule().timesteps),
          "the denoiser was called for step ", step, " of ", cache_.schedule().timesteps.size(),
          ".");
  const at::NoGradGuard no_grad;
  const auto start = std::chrono::steady_clock::now();
  check_ranks_agree(input.latents);
  check_ranks_agree(input.text);
  if (input.latents.sizes() != shape_ || !input.text.equal(text_)) {
    cache_.clear();
    text_ = input.text.clone();
    shape_ = input.latents.sizes().vec();
  }
  cache_.go_to(step);
  Tensor prediction = model_.denoiser()(input, cache_, group_);
  if (!prediction.is_cpu())  // so that the time is the device's
    at::accelerator::getCurrentStream(prediction.device().index()).synchronize();
  seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return prediction;
}

}  // namespace lambent::video
