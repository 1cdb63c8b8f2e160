#pragma once

#include "lambent/tensor/tensor.h"

namespace lambent::nn {

struct RotaryOptions {
  enum class Scaling : uint8_t { none, linear, llama3, yarn };

  double base = 10000;
  Scaling scaling = Scaling::none;
  double factor = 1;
  int64_t original_context = 0;
  /// Frequencies that turn fewer times than `slow_turns` in the original context are divided by
  /// the factor, those above `fast_turns` are kept, and those between are blended.
  double slow_turns = 1;
  double fast_turns = 32;
  bool whole_features = true;  ///< YaRN: round the blend's ends outward
  double gain = 1;             ///< multiplies cos and sin
};

struct Angles {
  Tensor cos, sin;  ///< [tokens, head width / 2]
};

class Rotary {
 public:
  Rotary(const RotaryOptions& options, int64_t head_width, at::Device device);

  Angles operator()(const Tensor& positions) const;

 private:
  Tensor frequencies_;
  double gain_;
};

}  // namespace lambent::nn
