#include "lambent/video/flow.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "lambent/base/error.h"
#include "lambent/kernels/runtime.h"
#include "lambent/tensor/device.h"
#include "lambent/video/shapes.h"

namespace lambent::video {
namespace {

/// A clip repeats itself over hundreds of pixels, so only strong noise hides where its shape goes.
constexpr float kNoise = 5;
constexpr double kTimesteps = 1000;

Tensor noise_for(const std::vector<Key>& keys, int64_t frames) {
  Tensor noise =
      pooled_empty({std::ssize(keys), 3, frames, shapes::kSide, shapes::kSide}, at::kFloat);
  kernels::parallel_tasks(std::ssize(keys), [&](int64_t i) {
    keys[i].at("noise").fill_normal(noise.data_ptr<float>() + i * noise.stride(0), 0,
                                    noise.stride(0), kNoise);
  });
  return noise;
}

/// x(t), brought to about unit variance. `t` is [samples].
models::DenoiserInput input_at(const Tensor& x, const Tensor& t, const Tensor& text) {
  constexpr double kClipDeviation = 0.25;
  const Tensor deviation = (t * kNoise).hypot((1 - t) * kClipDeviation);
  return {x / deviation.view({-1, 1, 1, 1, 1}), t * kTimesteps, text};
}

}  // namespace

Tensor flow_loss(const models::Denoiser& denoiser, const std::vector<Key>& keys,
                 at::Device device) {
  const shapes::Clips clips = shapes::draw(keys);
  std::vector<float> times;
  for (const Key key : keys) times.push_back(static_cast<float>(key.at("time").uniform()));
  const Tensor t = upload(at::tensor(times), device);
  const Tensor pixels = upload(clips.pixels, device);
  const Tensor x = upload(noise_for(keys, shapes::kFrames), device)
                       .lerp_(pixels, (1 - t).view({-1, 1, 1, 1, 1}));
  reuse::Cache none({});
  const Tensor error = denoiser(input_at(x, t, upload(clips.text, device)), none) - pixels;
  // The velocity's error. Near t = 0 it would drown out the times that decide the motion.
  constexpr double kLeastTime = 0.35;
  return (error.flatten(1).square().mean(1) / t.clamp_min(kLeastTime).square()).sum();
}

std::vector<double> flow_timesteps(int64_t steps) {
  std::vector<double> timesteps;
  for (int64_t left = steps; left > 0; --left)
    timesteps.push_back(kTimesteps * static_cast<double>(left) / static_cast<double>(steps));
  return timesteps;
}

Tensor sample_flow(const Predictor& predict, const FlowOptions& options, at::Device device) {
  require(options.frames >= 1 && options.frames <= shapes::kFrames,
          "the built-in model makes up to ", shapes::kFrames, " frames, not ", options.frames, ".");
  const Tensor text =
      at::stack({shapes::encode(options.negative_prompt), shapes::encode(options.prompt)})
          .to(device);
  const Tensor x = noise_for({Key(options.seed).at("sample")}, options.frames).to(device);
  const std::vector<double> timesteps = flow_timesteps(options.steps);
  for (int64_t step = 0; step < options.steps; ++step) {
    const Tensor both =
        predict(step, input_at(x, at::full({2}, timesteps[step] / kTimesteps, x.options()), text));
    const Tensor clip = both[0].lerp(both[1], options.guidance).clamp_(0, 1);
    x.lerp_(clip, 1 / static_cast<double>(options.steps - step));
  }
  return x[0].permute({1, 2, 3, 0}).contiguous().cpu();
}

}  // namespace lambent::video
