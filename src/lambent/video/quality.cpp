#include "lambent/video/quality.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/avg_pool2d.h>

#include <cmath>

namespace lambent::video {

double psnr(const Tensor& a, const Tensor& b) {
  return -10 * std::log10((a - b).square().mean().item<double>());
}

double ssim(const Tensor& a, const Tensor& b) {
  constexpr int64_t kWindow = 7;
  constexpr double kSample = kWindow * kWindow / (kWindow * kWindow - 1.0);
  constexpr double kDark = 1e-4, kFlat = 9e-4;  // keep the two ratios finite
  const auto mean = [&](const Tensor& x) { return at::avg_pool2d(x, kWindow, 1); };
  double total = 0;
  for (int64_t frame = 0; frame < a.size(0); ++frame) {
    const Tensor x = a[frame].permute({2, 0, 1}).to(at::kDouble);
    const Tensor y = b[frame].permute({2, 0, 1}).to(at::kDouble);
    const Tensor product = mean(x) * mean(y);
    const Tensor squares = mean(x).square() + mean(y).square();
    const Tensor structure = (2 * kSample * (mean(x * y) - product) + kFlat) /
                             (kSample * (mean(x * x + y * y) - squares) + kFlat);
    total += ((2 * product + kDark) / (squares + kDark) * structure).mean().item<double>();
  }
  return total / static_cast<double>(a.size(0));
}

}  // namespace lambent::video
