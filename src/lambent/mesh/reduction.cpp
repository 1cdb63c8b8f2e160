#include "lambent/mesh/reduction.h"

#include <ATen/ops/from_blob.h>

#include <array>

#include "lambent/base/error.h"
#include "lambent/kernels/dispatch.h"
#include "lambent/tensor/tensor.h"

namespace lambent::mesh {
namespace {

using Operation = c10d::ReduceOp::RedOpType;
using Parts = std::span<const std::byte* const>;

void combine(Operation operation, const Tensor& total, const Tensor& part) {
  switch (operation) {
    case Operation::PRODUCT:
      total.mul_(part);
      break;
    case Operation::MIN:
      total.clamp_max_(part);
      break;
    case Operation::MAX:
      total.clamp_min_(part);
      break;
    case Operation::BAND:
      total.bitwise_and_(part);
      break;
    case Operation::BOR:
      total.bitwise_or_(part);
      break;
    case Operation::BXOR:
      total.bitwise_xor_(part);
      break;
    default:
      total.add_(part);
  }
}

void plain_reduce(Operation operation, at::ScalarType dtype, Parts parts, Bytes out) {
  const auto view = [&](const std::byte* data) {
    return at::from_blob(const_cast<std::byte*>(data),
                         {static_cast<int64_t>(out.size() / at::elementSize(dtype))}, dtype);
  };
  const Tensor first = view(parts[0]);
  const Tensor total = pooled_copy(first, first.is_floating_point() ? sum_type(first) : dtype);
  for (const std::byte* part : parts.subspan(1)) combine(operation, total, view(part));
  if (operation == Operation::AVG) total.div_(std::ssize(parts));
  view(out.data()).copy_(total);
}

}  // namespace

Reduction reduction_for(const c10d::ReduceOp& operation, at::ScalarType dtype) {
  static constexpr std::array kNames{"sum", "mean", "product", "min", "max", "and", "or", "xor"};
  const Operation kind = operation.op_;
  require(kind < kNames.size(),
          "the lambent backend has no PREMUL_SUM; scale the tensor, then sum it.");
  const bool floating = at::isFloatingType(dtype);
  require(floating ? kind < Operation::BAND : kind != Operation::AVG, "cannot take the ",
          kNames[kind], " of ", dtype, " over ranks.");
  const std::string name = std::string(kNames[kind]) + " of " + c10::toString(dtype);
  const kernels::Table* table = kernels::cpu_table();
  const bool bf16 = dtype == at::kBFloat16;
  if (table == nullptr || kind > Operation::AVG || (dtype != at::kFloat && !bf16)) {
    return {name, [=](Parts parts, Bytes out) { plain_reduce(kind, dtype, parts, out); }};
  }
  return {name, [=](Parts parts, Bytes out) {
            const float divisor = kind == Operation::AVG ? static_cast<float>(parts.size()) : 1;
            table->sum_arrays({parts.data(),
                               std::ssize(parts),
                               std::ssize(out) / (bf16 ? 2 : 4),
                               divisor,
                               {out.data(), bf16}});
          }};
}

}  // namespace lambent::mesh
