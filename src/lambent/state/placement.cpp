#include "lambent/state/placement.h"

#include "lambent/kernels/runtime.h"

namespace lambent {

std::vector<int64_t> LogicalTensor::checkpoint_shape() const {
  if (vector) return {rows};
  return transposed ? std::vector{columns, rows} : std::vector{rows, columns};
}

Tensor LogicalTensor::from_checkpoint(const Tensor& x) const {
  if (vector) return x.unsqueeze(1);
  return transposed ? x.t() : x;
}

Tensor LogicalTensor::to_checkpoint(const Tensor& x) const {
  if (vector) return x.squeeze(1);
  return transposed ? x.t() : x;
}

Tensor Box::of(const Tensor& whole) const {
  return whole.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end);
}

Tensor Piece::in(const Tensor& flat) const {
  return flat.narrow(0, offset, box.size()).view({box.rows.size(), box.columns.size()});
}

Tensor initial_values(const LogicalTensor& tensor, const Box& box, Key key) {
  const int64_t width = box.columns.size();
  Tensor values = pooled_empty({box.rows.size(), width}, at::kFloat);
  if (tensor.deviation == 0) return values.fill_(tensor.mean);
  const Key own = key.at(tensor.name);
  auto* out = values.data_ptr<float>();
  kernels::parallel_ranges(box.rows.size(), width, [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      const int64_t row = box.rows.begin + i;
      own.fill_normal(out + i * width, row * tensor.columns + box.columns.begin, width,
                      row == tensor.zero_row ? 0 : tensor.deviation);
    }
  });
  return values;
}

}  // namespace lambent
