#pragma once

// The built-in model's world: one coloured shape that moves across a black 32x32 clip.

#include <string>

#include "lambent/base/random.h"
#include "lambent/tensor/tensor.h"

namespace lambent::video::shapes {

constexpr int64_t kFrames = 16, kSide = 32;

/// A prompt as [3, words], one-hot: its colour, shape and direction, each zero if it has none.
/// Throws, listing the known words, for any other word.
Tensor encode(const std::string& prompt);

struct Clips {
  Tensor pixels;  ///< [clips, 3, frames, side, side], from 0 to 1
  Tensor text;    ///< with words left out now and then, for guidance
};

/// One random clip for each key, on the host.
Clips draw(const std::vector<Key>& keys);

}  // namespace lambent::video::shapes
