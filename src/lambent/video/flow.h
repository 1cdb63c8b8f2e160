#pragma once

// Flow matching in pixel space, for the built-in model. At time t, from 1 down to 0,
//   x(t) = (1 - t) clip + t noise,
// and the denoiser predicts the clip, from which the velocity is (x(t) - clip) / t. Predicting the
// clip lets a network that is narrower than its patches leave the noise out.

#include "lambent/base/random.h"
#include "lambent/models/denoiser.h"

namespace lambent::video {

/// The summed loss on the clips of these keys, each a mean over its pixels.
Tensor flow_loss(const models::Denoiser& denoiser, const std::vector<Key>& keys, at::Device device);

/// As the denoiser sees them, from 1,000 down.
std::vector<double> flow_timesteps(int64_t steps);

/// The denoiser's input and prediction, for the negative and the positive prompt at one step.
using Predictor = std::function<Tensor(int64_t step, const models::DenoiserInput&)>;

struct FlowOptions {
  std::string prompt, negative_prompt;
  int64_t steps = 50, frames = 16;
  double guidance = 2;
  int64_t seed = 0;
};

/// Euler's method with guidance. Returns [frames, height, width, 3], from 0 to 1, on the host.
Tensor sample_flow(const Predictor& predict, const FlowOptions& options, at::Device device);

}  // namespace lambent::video
