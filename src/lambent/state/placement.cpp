#include "lambent/state/placement.h"

#include "lambent/kernels/runtime.h"

namespace lambent {

std::vector<int64_t> LogicalTensor::checkpoint_shape() const {
  if (!shape.empty()) return shape;
  if (vector) return {rows};
  return transposed ? std::vector{columns, rows} : std::vector{rows, columns};
}

Tensor LogicalTensor::from_checkpoint(const Tensor& x) const {
  return transposed ? x.t() : x.reshape({rows, columns});
}

Tensor LogicalTensor::to_checkpoint(const Tensor& x) const {
  return transposed ? x.t() : x.view(checkpoint_shape());
}

Tensor Box::of(const Tensor& whole) const {
  return whole.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end);
}

Tensor Piece::in(const Tensor& flat) const {
  return flat.narrow(0, offset, box.size()).view({box.rows.size(), box.columns.size()});
}

std::vector<Piece> Piece::within(int64_t size) const {
  const int64_t width = box.columns.size();
  std::vector<Piece> parts;
  for (Range left = overlap({-offset, size - offset}, {0, box.size()}); left.size() > 0;
       left.begin += parts.back().box.size()) {
    const int64_t row = box.rows.begin + left.begin / width;
    const int64_t column = box.columns.begin + left.begin % width;
    const int64_t rows =
        column == box.columns.begin ? std::max<int64_t>(left.size() / width, 1) : 1;
    parts.push_back({tensor,
                     {{row, row + rows}, {column, std::min(column + left.size(), box.columns.end)}},
                     offset + left.begin});
  }
  return parts;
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
