#include "lambent/ops/dropout.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "lambent/base/error.h"

namespace lambent::ops {
namespace {

/// uint32 arithmetic on an int64 tensor, which every device has.
struct Words {
  Tensor bits;

  explicit Words(const Tensor& wide) : bits(wide.bitwise_and(int64_t{0xFFFFFFFF})) {}
  Words operator^(const Words& other) const { return Words(bits.bitwise_xor(other.bits)); }
  Words operator+(const Words& other) const { return Words(bits + other.bits); }
  Words operator+(uint32_t value) const { return Words(bits + int64_t{value}); }
  Words operator>>(uint32_t count) const { return Words(bits.bitwise_right_shift(int64_t{count})); }
  // The signed factor gives the same low bits, and cannot overflow.
  Words operator*(uint32_t value) const { return Words(bits * static_cast<int32_t>(value)); }
};

}  // namespace

void Dropout::check(int64_t tokens) const {
  require(probability >= 0 && probability < 1, "dropout must be at least 0 and below 1, not ",
          probability, ".");
  if (!on()) return;
  require(token_keys.defined() && token_keys.scalar_type() == at::kInt &&
              token_keys.is_contiguous() && token_keys.numel() == tokens,
          "dropout needs one int32 key for each of the ", tokens, " tokens.");
}

kernels::Dropout Dropout::for_kernel() const {
  if (!on()) return {};
  return {.token_keys = static_cast<const uint32_t*>(token_keys.const_data_ptr()),
          .site = site,
          .threshold = dropout_threshold(probability),
          .scale = static_cast<float>(1 / (1 - probability))};
}

Tensor Dropout::factors(Range tokens, int64_t head, Range columns) const {
  const Tensor keys = token_keys.view({-1, 1}).slice(0, tokens.begin, tokens.end).to(at::kLong);
  const Tensor column = at::arange(columns.begin, columns.end, keys.options());
  const Words pairs = dropout_pair(dropout_row(Words(keys), site, head), Words(column) >> 1U);
  const Tensor draws = pairs.bits.bitwise_right_shift(column % 2 * 16).bitwise_and(0xFFFF);
  return (draws >= int64_t{dropout_threshold(probability)}).to(at::kFloat) / (1 - probability);
}

Tensor Dropout::operator()(const Tensor& x) const {
  if (!on()) return x;
  const Tensor mask =
      factors({0, token_keys.numel()}, 0, {first_column, first_column + x.size(-1)});
  return (x * mask.view(x.sizes())).to(x.scalar_type());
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
  return {.probability = probability, .token_keys = keys.to(device)};
}

}  // namespace lambent::ops
