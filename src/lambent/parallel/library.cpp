// The fused and the parallel operations as torch.ops.lambent.*.

#include <ATen/ops/randint.h>
#include <torch/library.h>

#include "lambent/base/error.h"
#include "lambent/mesh/process_group.h"
#include "lambent/ops/activation.h"
#include "lambent/ops/cross_entropy.h"
#include "lambent/ops/norm.h"
#include "lambent/ops/rotary.h"
#include "lambent/parallel/attention.h"
#include "lambent/parallel/grid_linear.h"

namespace lambent::ops {
namespace {

using Optional = std::optional<Tensor>;

/// Without a seed, one comes from torch's generator, so that torch.manual_seed governs it. The
/// group's first rank decides.
Dropout dropout_for(double probability, std::optional<int64_t> seed, int64_t examples,
                    int64_t length, at::Device device, const Group& group = {}) {
  if (probability == 0) return {};
  const Key key(
      group.share({seed ? *seed : at::randint(INT64_MAX, {}, at::kLong).item<int64_t>()})[0][0]);
  return seeded_dropout(probability, key, examples, length, device);
}

std::tuple<Tensor, Tensor> attention_op(const Tensor& q, const Tensor& k, const Tensor& v,
                                        bool causal, double dropout, std::optional<double> scale,
                                        int64_t window, at::IntArrayRef documents,
                                        std::optional<int64_t> seed,
                                        const std::optional<std::string>& group,
                                        const std::string& mode, bool log_sum_exp) {
  require(q.dim() == 4, "attention: q must be [batch, heads, length, width]; got ", q.sizes(), ".");
  const auto split = parallel::SequenceSplit::consecutive(
      q.size(0), q.size(2), group ? group_named(*group, q.device()) : Group());
  const int64_t length = split.lengths.empty() ? 0 : split.lengths[0];
  const AttentionOptions options{
      causal, window, scale, documents.vec(),
      dropout_for(dropout, seed, q.size(0), length, q.device(), split.group)};
  const AttentionResult result = attention(q, k, v, options, split, {mode, log_sum_exp});
  return {result.out, result.log_sum_exp};
}

Tensor grid_linear_op(const Tensor& x, const Tensor& w, const Optional& bias,
                      const std::string& row, const std::string& column) {
  return grid_linear(x, w, bias.value_or(Tensor()),
                     {group_named(row, x.device()), group_named(column, x.device())});
}

std::tuple<Tensor, Tensor> norm_op(const Tensor& x, const Optional& residual,
                                   const Optional& weight, const Optional& bias, bool centred,
                                   double eps, double dropout, std::optional<int64_t> seed) {
  const int64_t rows = x.numel() / std::max<int64_t>(x.size(-1), 1);
  auto [out, sum] = norm(
      x, residual.value_or(Tensor()), weight.value_or(Tensor()), bias.value_or(Tensor()),
      {.centred = centred, .eps = eps, .dropout = dropout_for(dropout, seed, 1, rows, x.device())});
  return {out, sum};
}

Tensor activate_op(const Tensor& x, const Optional& bias, std::string_view function, bool gated) {
  return activate(x, bias.value_or(Tensor()), activation_named(function), gated);
}

}  // namespace

TORCH_LIBRARY(lambent, library) {
  library.def(
      "attention(Tensor q, Tensor k, Tensor v, bool causal=True, float dropout=0.0, "
      "float? scale=None, int window=0, int[] documents=[], int? seed=None, "
      "str? group=None, str mode=\"auto\", bool log_sum_exp=True) -> (Tensor, Tensor)",
      attention_op);
  library.def("grid_linear(Tensor x, Tensor w, Tensor? bias, str row, str column) -> Tensor",
              grid_linear_op);
  library.def(
      "norm(Tensor x, Tensor? residual=None, Tensor? weight=None, Tensor? bias=None, "
      "bool centred=True, float eps=1e-5, float dropout=0.0, int? seed=None) -> (Tensor, Tensor)",
      norm_op);
  library.def("activate(Tensor x, Tensor? bias, str function, bool gated=False) -> Tensor",
              activate_op);
  library.def("rotary(Tensor x, Tensor cos, Tensor sin, bool neighbours=False) -> Tensor", rotary);
  library.def(
      "linear_cross_entropy(Tensor x, Tensor weight, Tensor labels, int ignore_index=-100) -> "
      "Tensor",
      linear_cross_entropy);
}

}  // namespace lambent::ops
