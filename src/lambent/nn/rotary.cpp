#include "lambent/nn/rotary.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lambent::nn {
namespace {

/// How far pair `index` is slowed: 0 keeps its frequency, 1 divides it by the factor.
double slowing(const RotaryOptions& o, double width, double index, double frequency) {
  using enum RotaryOptions::Scaling;
  if (o.scaling == none) return 0;
  if (o.scaling == linear) return 1;
  const double turns_at_one = static_cast<double>(o.original_context) / (2 * std::numbers::pi);
  if (o.scaling == llama3) {  // blends by turns
    const double turns = turns_at_one * frequency;
    return std::clamp((o.fast_turns - turns) / (o.fast_turns - o.slow_turns), 0.0, 1.0);
  }
  const auto index_with = [&](double turns) {  // YaRN blends by index
    return width / 2 * std::log(turns_at_one / turns) / std::log(o.base);
  };
  double first = index_with(o.fast_turns);
  double last = index_with(o.slow_turns);
  first = std::max(o.whole_features ? std::floor(first) : first, 0.0);
  last = std::min(o.whole_features ? std::ceil(last) : last, width - 1);
  return std::clamp((index - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

}  // namespace

Rotary::Rotary(const RotaryOptions& options, int64_t head_width, at::Device device)
    : gain_(options.gain) {
  const auto width = static_cast<double>(head_width);
  std::vector<float> frequencies;
  for (int64_t pair = 0; pair < head_width / 2; ++pair) {
    const auto index = static_cast<double>(pair);
    const double frequency = std::pow(options.base, -2 * index / width);
    const double slowed = slowing(options, width, index, frequency);
    frequencies.push_back(static_cast<float>(frequency * (1 - slowed + slowed / options.factor)));
  }
  frequencies_ = at::tensor(frequencies).to(device);
}

Angles Rotary::operator()(const Tensor& positions) const {
  const Tensor angles = positions.to(at::kFloat).outer(frequencies_);
  return {angles.cos().mul_(gain_), angles.sin().mul_(gain_)};
}

}  // namespace lambent::nn
