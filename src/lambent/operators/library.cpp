// The fused and the parallel operations as torch.ops.lambent.*.

#include <ATen/ops/randint.h>
#include <torch/library.h>

#include "lambent/base/error.h"
#include "lambent/mesh/process_group.h"
#include "lambent/operators/dispatch_keys.h"
#include "lambent/ops/activation.h"
#include "lambent/ops/attention_blocks.h"
#include "lambent/ops/batch_norm.h"
#include "lambent/ops/cross_entropy.h"
#include "lambent/ops/norm.h"
#include "lambent/ops/rotary.h"
#include "lambent/parallel/attention.h"
#include "lambent/parallel/grid_linear.h"

namespace lambent::ops {
namespace {

using Optional = std::optional<Tensor>;

/// The seed is a tensor, so that a compiler sees where it is drawn. The group's first rank decides.
Dropout dropout_for(double probability, const Optional& seed, int64_t examples, int64_t length,
                    at::Device device, const Group& group = {}) {
  if (probability == 0) return {};
  require(seed.has_value(), "dropout needs a seed.");
  const Key key(group.share({seed->item<int64_t>()})[0][0]);
  return seeded_dropout(probability, key, examples, length, device);
}

AttentionOptions attention_options(const Tensor& q, bool causal, double dropout,
                                   std::optional<double> scale, int64_t window,
                                   const Optional& documents, const Optional& seed,
                                   const parallel::SequenceSplit& split) {
  AttentionOptions options{causal, window, scale};
  if (documents) {
    const Tensor starts = documents->to(at::kCPU, at::kLong).contiguous();
    options.documents.assign(starts.const_data_ptr<int64_t>(),
                             starts.const_data_ptr<int64_t>() + starts.numel());
  }
  const int64_t length = split.lengths.empty() ? 0 : split.lengths[0];
  options.dropout = dropout_for(dropout, seed, q.size(0), length, q.device(), split.group);
  return options;
}

parallel::SequenceSplit split_of(const Tensor& q, const Group& group = {}) {
  require(q.dim() == 4, "attention: q must be [batch, heads, length, width]; got ", q.sizes(), ".");
  return parallel::SequenceSplit::consecutive(q.size(0), q.size(2), group);
}

std::tuple<Tensor, Tensor> attention_op(const Tensor& q, const Tensor& k, const Tensor& v,
                                        bool causal, double dropout, std::optional<double> scale,
                                        int64_t window, const Optional& documents,
                                        const Optional& seed) {
  auto [out, log_sum_exp] = attention(
      q, k, v, attention_options(q, causal, dropout, scale, window, documents, seed, split_of(q)));
  return {out, log_sum_exp};
}

Tensors attention_backward_op(const Tensor& q, const Tensor& k, const Tensor& v, bool causal,
                              double dropout, std::optional<double> scale, int64_t window,
                              const Optional& documents, const Optional& seed,
                              at::TensorList results, const c10::List<Optional>& given) {
  return attention_backward(
      {q, k, v, results[0], results[1]},
      {given.get(0).value_or(Tensor()), given.get(1).value_or(Tensor())},
      attention_options(q, causal, dropout, scale, window, documents, seed, split_of(q)));
}

std::tuple<Tensor, Tensor> split_attention_op(const Tensor& q, const Tensor& k, const Tensor& v,
                                              bool causal, double dropout,
                                              std::optional<double> scale, int64_t window,
                                              const Optional& documents, const Optional& seed,
                                              const std::string& group, const std::string& mode,
                                              bool log_sum_exp) {
  const auto split = split_of(q, group_named(group, q.device()));
  const AttentionResult result = attention(
      q, k, v, attention_options(q, causal, dropout, scale, window, documents, seed, split), split,
      {mode, log_sum_exp});
  return {result.out, result.log_sum_exp};
}

std::tuple<Tensor, Tensor, Tensor> batch_norm_op(const Tensor& x, const Optional& weight,
                                                 const Optional& bias, double eps,
                                                 const std::string& group) {
  auto [out, mean, variance] = batch_norm(x, weight.value_or(Tensor()), bias.value_or(Tensor()),
                                          eps, group_named(group, x.device()));
  return {out, mean, variance};
}

Tensor grid_linear_op(const Tensor& x, const Tensor& w, const Optional& bias,
                      const std::string& row, const std::string& column) {
  return grid_linear(x, w, bias.value_or(Tensor()),
                     {group_named(row, x.device()), group_named(column, x.device())});
}

std::tuple<Tensor, Tensor> norm_op(const Tensor& x, const Optional& residual,
                                   const Optional& weight, const Optional& bias, bool centred,
                                   double eps, double dropout, const Optional& seed) {
  const int64_t rows = x.numel() / std::max<int64_t>(x.size(-1), 1);
  auto [out, sum] = norm(
      x, residual.value_or(Tensor()), weight.value_or(Tensor()), bias.value_or(Tensor()),
      {.centred = centred, .eps = eps, .dropout = dropout_for(dropout, seed, 1, rows, x.device())});
  // An operator may not return its argument.
  return {out.contiguous(), residual ? sum.contiguous() : x.new_empty({0})};
}

Tensor activate_op(const Tensor& x, const Optional& bias, std::string_view function, bool gated) {
  return activate(x, bias.value_or(Tensor()), activation_named(function), gated).contiguous();
}

Tensor rotary_op(const Tensor& x, const Tensor& cos, const Tensor& sin, bool neighbours) {
  return rotary(x, cos, sin, neighbours).transpose(1, 2).contiguous().transpose(1, 2);
}

template <size_t kCount>
void cast_first(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  cast_and_call(kCount, op, stack);
}

/// Under autocast, the first `kCast` arguments are cast.
template <size_t kCast>
void add_autocast(torch::Library& library, const std::string& name) {
  for (const auto key : {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA}) {
    library.impl(
        name.c_str(),
        torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<cast_first<kCast>>()));
  }
}

/// An operation on one rank, which compilers take as a whole. lambent/ops.py gives its shapes.
template <size_t kCast>
void add_fused(
    torch::Library& library, const std::string& name, const std::string& arguments,
    const std::string& results, torch::CppFunction forward,
    torch::CppFunction backward = torch::CppFunction::makeFromBoxedFunction<backward_by_rerun>()) {
  constexpr auto kAnyDevice = c10::DispatchKey::CompositeExplicitAutograd;
  library.def(concat(name, "(", arguments, ") -> ", results).c_str(),
              torch::dispatch(kAnyDevice, std::move(forward)));
  library.def(
      concat(name, "_backward(", arguments, ", Tensor[] results, Tensor?[] given) -> Tensor[]")
          .c_str(),
      torch::dispatch(kAnyDevice, std::move(backward)));
  library.impl(name.c_str(),
               torch::dispatch(c10::DispatchKey::Autograd,
                               torch::CppFunction::makeFromBoxedFunction<differentiate>()));
  add_autocast<kCast>(library, name);
}

}  // namespace

TORCH_LIBRARY(lambent, library) {
  using torch::CppFunction;
  const std::string attending =
      "Tensor q, Tensor k, Tensor v, bool causal, float dropout, float? scale, int window, "
      "Tensor? documents, Tensor? seed";
  add_fused<3>(library, "attention", attending, "(Tensor, Tensor)", CppFunction(attention_op),
               CppFunction(attention_backward_op));
  add_fused<0>(library, "norm",
               "Tensor x, Tensor? residual, Tensor? weight, Tensor? bias, bool centred, float eps, "
               "float dropout, Tensor? seed",
               "(Tensor, Tensor)", CppFunction(norm_op));
  add_fused<0>(library, "activate", "Tensor x, Tensor? bias, str function, bool gated", "Tensor",
               CppFunction(activate_op));
  add_fused<0>(library, "rotary", "Tensor x, Tensor cos, Tensor sin, bool neighbours", "Tensor",
               CppFunction(rotary_op));
  add_fused<1>(library, "linear_cross_entropy",
               "Tensor x, Tensor weight, Tensor labels, int ignore_index", "Tensor",
               CppFunction(linear_cross_entropy));

  library.def(concat("split_attention(", attending,
                     ", str group, str mode, bool log_sum_exp) -> (Tensor, Tensor)")
                  .c_str(),
              split_attention_op);
  add_autocast<3>(library, "split_attention");
  library.def("grid_linear(Tensor x, Tensor w, Tensor? bias, str row, str column) -> Tensor",
              grid_linear_op);
  add_autocast<1>(library, "grid_linear");
  library.def(
      "batch_norm(Tensor x, Tensor? weight, Tensor? bias, float eps, str group) -> (Tensor, "
      "Tensor, Tensor)",
      batch_norm_op);
}

}  // namespace lambent::ops
