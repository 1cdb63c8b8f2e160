#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include "lambent/kernels/dispatch.h"
#include "lambent/ops/norm.h"
#include "lambent/tensor/autograd.h"

namespace lambent {
namespace {

constexpr int64_t kRows = 706, kWidth = 37;

/// Both results, and the gradients of the branch, the residual, the weight, the bias and the gate.
Tensors results_and_gradients(at::ScalarType dtype, const auto& function) {
  at::manual_seed(0);
  Tensors all;
  for (const int64_t rows : {kRows, kRows, 4L, 4L, 4L})
    all.push_back(at::randn({rows, kWidth}).to(dtype).requires_grad_());
  const auto [out, sum] = function(all);
  ops::backpropagate({out, sum},
                     {at::randn({kRows, kWidth}).to(dtype), at::randn({kRows, kWidth}).to(dtype)});
  for (Tensor& x : all) x = x.grad();
  all.insert(all.end(), {out, sum});
  return all;
}

TEST(Modulation, MatchesFloat64OnEachInstructionSet) {
  const std::vector<int64_t> segments{5, 0, 700, 1};
  const Tensors expected = results_and_gradients(at::kDouble, [&](const Tensors& x) {
    const auto by_row = [&](size_t i) { return x[i].repeat_interleave(at::tensor(segments), 0); };
    const Tensor sum = x[1] + by_row(4) * x[0];
    return ops::NormResult{at::layer_norm(sum, {kWidth}) * by_row(2) + by_row(3), sum};
  });
  for (const std::string& name : kernels::instruction_sets()) {
    kernels::set_instruction_set(name);
    const Tensors ours = results_and_gradients(at::kFloat, [&](const Tensors& x) {
      return ops::norm(x[0], x[1], x[2], x[3], {.segments = segments}, x[4]);
    });
    for (size_t i = 0; i < ours.size(); ++i) {
      EXPECT_LT(((ours[i] - expected[i]).norm() / expected[i].norm()).item<double>(), 1e-5)
          << name << ", tensor " << i;
    }
  }
  kernels::set_instruction_set(kernels::instruction_sets()[0]);
}

}  // namespace
}  // namespace lambent
