#pragma once

// How close two clips are. Both are floating-point [frames, height, width, 3], from 0 to 1.

#include "lambent/tensor/tensor.h"

namespace lambent::video {

/// In dB, over the whole clip. Infinite for equal clips.
double psnr(const Tensor& a, const Tensor& b);

/// The mean over frames and colours, with a uniform 7x7 window and sample variances.
double ssim(const Tensor& a, const Tensor& b);

}  // namespace lambent::video
