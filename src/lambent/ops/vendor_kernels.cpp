#include "lambent/ops/vendor_kernels.h"

#include <ATen/Context.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cmath>

#include "lambent/tensor/device.h"

namespace lambent::ops {
namespace {

/// The kernels read heads in pieces of this many elements, which must be aligned.
constexpr int64_t kPiece = 8;

Tensor in_whole_pieces(const Tensor& x) {
  const int64_t missing = round_up(x.size(3), kPiece) - x.size(3);
  if (missing > 0) return at::constant_pad_nd(x, {0, missing}).contiguous();
  const auto fits = [](int64_t stride) { return stride > 0 && stride % kPiece == 0; };
  const bool aligned = x.storage_offset() % kPiece == 0 && x.stride(3) == 1 &&
                       std::ranges::all_of(x.strides().slice(0, 3), fits);
  return aligned ? x : pooled_copy(x, x.scalar_type());
}

Tensor by_head(const Tensor& x) { return x.transpose(1, 2); }

std::optional<Tensor> starts_on(at::Device device, const VendorCall& call,
                                const VendorCall::Lengths& side) {
  return call.packed ? std::optional(upload(at::tensor(side.starts), device)) : std::nullopt;
}

/// Flash attention takes packed tokens without the first dim.
Tensor for_flash(const Tensor& x, const VendorCall& call) { return call.packed ? x[0] : x; }
Tensor from_flash(const Tensor& x, const VendorCall& call) {
  return call.packed ? x.unsqueeze(0) : x;
}

/// Its mask comes from the card's generator, which is lent the call's seed and then put back.
auto flash_attention(const Tensor& q, const Tensor& k, const Tensor& v, const VendorCall& call) {
  at::Generator generator = at::globalContext().defaultGenerator(q.device());
  const Tensor state = call.dropout > 0 ? generator.get_state() : Tensor();
  const auto restore = c10::make_scope_exit([&] {
    if (state.defined()) generator.set_state(state);
  });
  if (state.defined()) generator.set_current_seed(call.seed);
  return at::_flash_attention_forward(
      for_flash(q, call), for_flash(k, call), for_flash(v, call),
      starts_on(q.device(), call, call.queries), starts_on(q.device(), call, call.keys),
      call.queries.longest, call.keys.longest, call.dropout, call.causal(),
      /*return_debug_mask=*/false, call.scale, call.behind, call.ahead);
}

Tensors flash_forward(const AttentionTensors& x, const VendorCall& call) {
  const auto results = flash_attention(x.q, x.k, x.v, call);
  return {from_flash(std::get<0>(results), call), from_flash(std::get<1>(results), call)};
}

/// What the backward kernel takes for the state of the generator. A call on one token gives the
/// same as the forward pass did, in whatever form this version of torch has it.
std::pair<Tensor, Tensor> flash_draws(const Tensor& q, const VendorCall& call) {
  if (call.dropout == 0) {
    const Tensor none = q.new_empty({2}, at::kUInt64);
    return {none, none};
  }
  const Tensor token = q.new_zeros({1, 1, 1, kPiece});
  const auto results = flash_attention(token, token, token,
                                       {.queries = {.longest = 1},
                                        .keys = {.longest = 1},
                                        .dropout = call.dropout,
                                        .seed = call.seed});
  return {std::get<2>(results), std::get<3>(results)};
}

Tensors flash_backward(const AttentionTensors& x, const Tensor& of_out, const VendorCall& call) {
  const auto starts = [&](const VendorCall::Lengths& side) {
    return starts_on(x.q.device(), call, side).value_or(Tensor());
  };
  const auto [state, unused] = flash_draws(x.q, call);
  const auto [q, k, v] = at::_flash_attention_backward(
      for_flash(of_out, call), for_flash(x.q, call), for_flash(x.k, call), for_flash(x.v, call),
      for_flash(x.out, call), for_flash(x.log_sum_exp, call), starts(call.queries),
      starts(call.keys), call.queries.longest, call.keys.longest, call.dropout, call.causal(),
      state, unused, call.scale, call.behind, call.ahead);
  return {from_flash(q, call), from_flash(k, call), from_flash(v, call)};
}

Tensors cudnn_forward(const AttentionTensors& x, const VendorCall& call) {
  const auto results = at::_scaled_dot_product_cudnn_attention(
      by_head(x.q), by_head(x.k), by_head(x.v), /*attn_bias=*/{}, /*compute_log_sumexp=*/true,
      /*dropout_p=*/0, call.causal(), /*return_debug_mask=*/false, call.scale);
  return {by_head(std::get<0>(results)), std::get<1>(results).flatten(2)};
}

Tensors cudnn_backward(const AttentionTensors& x, const Tensor& of_out, const VendorCall& call) {
  const Tensor no_draws = x.q.new_empty({}, at::kLong);
  const auto [q, k, v] = at::_scaled_dot_product_cudnn_attention_backward(
      by_head(of_out), by_head(x.q), by_head(x.k), by_head(x.v), by_head(x.out),
      x.log_sum_exp.unsqueeze(3), no_draws, no_draws, /*attn_bias=*/{}, /*cum_seq_q=*/{},
      /*cum_seq_k=*/{}, call.queries.longest, call.keys.longest, /*dropout_p=*/0, call.causal(),
      call.scale);
  return {by_head(q), by_head(k), by_head(v)};
}

/// The memory-efficient kernel pads each document's log-sum-exp to this length.
int64_t padded_length(const VendorCall& call) { return round_up(call.queries.longest, 32); }

/// Where the queries are among [documents * padded_length].
Tensor padded_places(const VendorCall& call, at::Device device) {
  std::vector<int64_t> places;
  const std::vector<int32_t>& starts = call.queries.starts;
  for (int64_t document = 0; document < call.queries.count(); ++document) {
    for (int64_t i = 0; i < starts[document + 1] - starts[document]; ++i)
      places.push_back(document * padded_length(call) + i);
  }
  return upload(at::tensor(places), device);
}

/// It has no shared key heads.
Tensor for_each_query_head(const Tensor& x, const Tensor& q) {
  return x.size(2) == q.size(2) ? x : x.repeat_interleave(q.size(2) / x.size(2), 2);
}

int64_t efficient_mask(const VendorCall& call) {
  constexpr int64_t kNone = 0, kCausalFromTheEnd = 2;
  return call.causal() ? kCausalFromTheEnd : kNone;
}

Tensors efficient_forward(const AttentionTensors& x, const VendorCall& call) {
  const at::Device device = x.q.device();
  const auto results = at::_efficient_attention_forward(
      x.q, for_each_query_head(x.k, x.q), for_each_query_head(x.v, x.q), /*bias=*/{},
      starts_on(device, call, call.queries), starts_on(device, call, call.keys),
      call.queries.longest, call.keys.longest, /*dropout_p=*/0, efficient_mask(call),
      /*compute_log_sumexp=*/true, call.scale);
  const Tensor& padded = std::get<1>(results);
  return {std::get<0>(results), call.packed ? padded.transpose(0, 1)
                                                  .flatten(1)
                                                  .index_select(1, padded_places(call, device))
                                                  .unsqueeze(0)
                                            : padded.narrow(2, 0, call.queries.longest)};
}

Tensors efficient_backward(const AttentionTensors& x, const Tensor& of_out,
                           const VendorCall& call) {
  const at::Device device = x.q.device();
  const int64_t heads = x.q.size(2);
  const Tensor padded =
      x.log_sum_exp.new_full({heads, call.queries.count() * padded_length(call)}, INFINITY)
          .index_copy_(1, padded_places(call, device), x.log_sum_exp.transpose(0, 1).flatten(1));
  const Tensor no_draws = at::empty({}, at::kLong);
  const auto [q, k, v, of_bias] = at::_efficient_attention_backward(
      of_out, x.q, for_each_query_head(x.k, x.q), for_each_query_head(x.v, x.q), /*bias=*/{}, x.out,
      starts_on(device, call, call.queries), starts_on(device, call, call.keys),
      call.queries.longest, call.keys.longest,
      padded.view({heads, -1, padded_length(call)}).transpose(0, 1).contiguous(), /*dropout_p=*/0,
      no_draws, no_draws, efficient_mask(call), /*bias_requires_grad=*/false, call.scale);
  const auto by_key_head = [&](const Tensor& y) {
    return x.k.size(2) == heads ? y : y.unflatten(2, {x.k.size(2), -1}).sum(3);
  };
  return {q, by_key_head(k), by_key_head(v)};
}

/// cuDNN plans each new shape at length, so it gets only those that are likely to come again.
bool suits_cudnn(const VendorCall& call, const Tensor& q) {
  const int64_t queries = call.queries.longest;
  const bool recurs = (queries >= 256 && queries % 64 == 0) || queries >= 8192;
  if (!recurs || call.packed || call.windowed() || call.dropout > 0 || q.size(3) % kPiece != 0 ||
      call.keys.longest == 1 || (call.causal() && call.keys.longest != queries))
    return false;
  return at::_fused_sdp_choice(q, q, q) == static_cast<int64_t>(at::SDPBackend::cudnn_attention);
}

}  // namespace

bool VendorCall::choose_kernel(const Tensor& q) {
  constexpr int64_t kMostBlocks = 65535;  // along the grid's dims for heads and for sequences
  constexpr int64_t kWidestFlash = 192;   // whose backward pass fits every card's shared memory
  const at::ScalarType dtype = q.scalar_type();
  const bool ampere = has_bf16_arithmetic(q.device());
  const bool narrow = dtype == at::kHalf || (dtype == at::kBFloat16 && ampere);
  if (q.size(1) > kMostBlocks || queries.count() > kMostBlocks) return false;
  if (narrow && ampere && q.size(3) <= kWidestFlash) {
    kernel = suits_cudnn(*this, q) ? kCudnn : kFlash;
    return true;
  }
  // With dropout the ATen form serves, whose keyed mask keeps fp32 the same under any layout.
  kernel = kEfficient;
  return (narrow || dtype == at::kFloat) && !windowed() && dropout == 0;
}

Tensors VendorCall::forward(const Tensor& q, const Tensor& k, const Tensor& v) const {
  constexpr std::array kForms{flash_forward, cudnn_forward, efficient_forward};
  const Tensors results =
      kForms[kernel]({in_whole_pieces(q), in_whole_pieces(k), in_whole_pieces(v)}, *this);
  return {results[0].narrow(3, 0, q.size(3)), by_head(results[1]).unsqueeze(3)};
}

Tensors VendorCall::backward(const AttentionTensors& x, const Tensor& of_out) const {
  constexpr std::array kForms{flash_backward, cudnn_backward, efficient_backward};
  Tensors gradients = kForms[kernel](
      {in_whole_pieces(x.q), in_whole_pieces(x.k), in_whole_pieces(x.v),
       in_whole_pieces(x.out).contiguous(), by_head(x.log_sum_exp.squeeze(3)).contiguous()},
      in_whole_pieces(of_out).contiguous(), *this);
  for (Tensor& gradient : gradients) gradient = gradient.narrow(3, 0, x.q.size(3));
  return gradients;
}

}  // namespace lambent::ops
