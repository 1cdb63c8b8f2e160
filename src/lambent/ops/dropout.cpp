#include "lambent/ops/dropout.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "lambent/base/error.h"
#include "lambent/tensor/device.h"

namespace lambent::ops {
namespace {

/// uint32 arithmetic on an int32 tensor, which wraps alike.
struct Words {
  Tensor bits;

  Words operator^(const Words& other) const { return {bits.bitwise_xor(other.bits)}; }
  Words operator+(const Words& other) const { return {bits + other.bits}; }
  Words operator+(uint32_t value) const { return {bits + static_cast<int32_t>(value)}; }
  Words operator*(uint32_t value) const { return {bits * static_cast<int32_t>(value)}; }
  Words operator>>(uint32_t count) const {
    return {bits.bitwise_right_shift(int64_t{count}).bitwise_and_(int64_t{UINT32_MAX >> count})};
  }
};

}  // namespace

void Dropout::check(const Tensor& x, int64_t tokens) const {
  require(probability >= 0 && probability < 1, "dropout must be at least 0 and below 1, not ",
          probability, ".");
  if (!on()) return;
  require(token_keys.defined() && token_keys.scalar_type() == at::kInt &&
              token_keys.is_contiguous() && token_keys.numel() == tokens,
          "dropout needs one int32 key for each of the ", tokens, " tokens.");
  require_one_device({x, token_keys});
}

kernels::Dropout Dropout::for_kernel() const {
  if (!on()) return {};
  return {.token_keys = static_cast<const uint32_t*>(token_keys.const_data_ptr()),
          .site = site,
          .threshold = dropout_threshold(probability),
          .scale = static_cast<float>(1 / (1 - probability))};
}

Tensor Dropout::kept(Range tokens, int64_t head, Range columns) const {
  const Words keys{token_keys.view({-1, 1}).slice(0, tokens.begin, tokens.end)};
  const Words pairs{at::arange(columns.begin / 2, ceil_div(columns.end, 2), token_keys.options())};
  // Flipping the top bits makes the halves compare as int16 as they would unsigned.
  const Tensor draws = dropout_pair(dropout_row(keys, site, head), pairs)
                           .bits.bitwise_xor_(static_cast<int32_t>(0x80008000))
                           .view(at::kShort)
                           .narrow(1, columns.begin % 2, columns.size());
  return draws >= int64_t{dropout_threshold(probability)} - 0x8000;
}

Tensor Dropout::operator()(const Tensor& x) const {
  if (!on() || x.numel() == 0) return x;
  const Tensor mask = kept({0, token_keys.numel()}, 0, {first_column, first_column + x.size(-1)});
  return (x * mask.view(x.sizes())).div_(1 - probability);
}

void write_token_keys(Key example, Range positions, int32_t* out) {
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    *out++ = static_cast<int32_t>(example.at(position).bits());
  }
}

Dropout seeded_dropout(double probability, Key key, int64_t examples, int64_t length,
                       at::Device device) {
  if (probability == 0) return {};
  const Tensor keys = pooled_empty({examples * length}, at::kInt);
  for (int64_t example = 0; example < examples; ++example) {
    write_token_keys(key.at(example), {0, length}, keys.data_ptr<int32_t>() + example * length);
  }
  return {.probability = probability, .token_keys = upload(keys, device), .seed = key.bits()};
}

}  // namespace lambent::ops
