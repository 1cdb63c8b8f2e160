#include "lambent/parallel/grid.h"

#include <algorithm>

#include "lambent/ops/matmul.h"
#include "lambent/tensor/autograd.h"

namespace lambent::parallel {
namespace {

/// Collectives take equal parts, so each rank's features travel in a block as wide as the widest.
Tensor empty_blocks(int64_t tokens, int64_t width, const at::TensorOptions& options,
                    const Group& row) {
  return pooled_empty({row.size(), tokens, ceil_div(width, row.size())}, options);
}

/// Calls copy(a rank's block without its padding, its features of `whole`).
void for_each_block(const Tensor& blocks, const Tensor& whole, const auto& copy) {
  for (int64_t rank = 0; rank < blocks.size(0); ++rank) {
    const Range features = even_part(whole.size(1), blocks.size(0), rank);
    copy(blocks[rank].narrow(1, 0, features.size()), whole.slice(1, features.begin, features.end));
  }
}

}  // namespace

Panels::Panels(int64_t tokens, const Group& row) : tokens_(tokens) {
  // Each panel repacks the weight and rewrites its gradient; this many tokens pay for that.
  constexpr int64_t kLeastTokens = 1024;
  count_ = row.alone() ? 1 : std::clamp<int64_t>(tokens / kLeastTokens, 1, 2 * row.size());
}

Tensor Panels::of(const Tensor& x, int64_t panel) const {
  return count_ == 1 ? x : x.slice(0, (*this)[panel].begin, (*this)[panel].end);
}

PanelGather::PanelGather(Tensor x, int64_t width, Group row)
    : Panels(x.size(0), row), x_(std::move(x)), width_(width), row_(std::move(row)) {
  if (!row_.alone()) send(0);
}

void PanelGather::send(int64_t panel) {
  blocks_ = empty_blocks((*this)[panel].size(), width_, x_.options(), row_);
  Tensor mine = of(x_.detach(), panel);
  if (mine.size(1) != blocks_.size(2) || !mine.is_contiguous()) {
    blocks_[row_.rank()].narrow(1, 0, mine.size(1)).copy_(mine);
    mine = blocks_[row_.rank()];
  }
  transfer_ =
      row_.all_gather(blocks_, mine, panel == 0 && count() == 1 ? Group::kNow : Group::kOverlap);
}

Tensor PanelGather::take(int64_t panel) {
  if (row_.alone()) return x_;
  transfer_.wait();
  const Tensor blocks = std::exchange(blocks_, {});
  if (panel + 1 < count()) send(panel + 1);
  Tensor whole = pooled_empty({blocks.size(1), width_}, blocks.options());
  for_each_block(blocks, whole, [](const Tensor& block, const Tensor& part) { part.copy_(block); });
  return whole;
}

PanelSum::PanelSum(int64_t tokens, int64_t width, const at::TensorOptions& options, Group row)
    : Panels(tokens, row),
      width_(width),
      row_(std::move(row)),
      out_(pooled_empty({tokens, ceil_div(width, row_.size())}, options)) {}

void PanelSum::add(int64_t panel, const std::function<void(const Tensor&)>& fill) {
  if (row_.alone()) return fill(out_);
  const Tensor whole = pooled_empty({(*this)[panel].size(), width_}, out_.options());
  fill(whole);
  const Tensor blocks = empty_blocks(whole.size(0), width_, out_.options(), row_);
  for_each_block(blocks, whole, [](const Tensor& block, const Tensor& part) { block.copy_(part); });
  transfer_.wait();
  transfer_ = row_.reduce_scatter(of(out_, panel), blocks,
                                  panel + 1 < count() ? Group::kOverlap : Group::kNow);
}

Tensor PanelSum::finish() {
  transfer_.wait();
  const int64_t features = row_.part_of(width_).size();
  return features == out_.size(1) ? out_
                                  : pooled_copy(out_.narrow(1, 0, features), out_.scalar_type());
}

Tensor expand(const Tensor& x, const Tensor& b, const Tensor& bias, const Group& row) {
  Tensor y = pooled_empty({x.size(0), b.size(1)}, b.options());
  PanelGather panels(x, b.size(0), row);
  for (int64_t i = 0; i < panels.count(); ++i)
    ops::matmul_into(panels.of(y, i), panels.take(i), b, /*accumulate=*/false, bias);
  return y;
}

Tensor contract(const Tensor& x, const Tensor& b, const Tensor& bias, const Group& row) {
  const Range mine = row.part_of(b.size(1));
  Tensor padded = bias;  // so that the product adds it in passing
  if (bias.defined() && !row.alone())
    (padded = bias.new_zeros({b.size(1)})).slice(0, mine.begin, mine.end).copy_(bias);
  PanelSum sum(x.size(0), b.size(1), b.options(), row);
  for (int64_t i = 0; i < sum.count(); ++i) {
    sum.add(i, [&](const Tensor& target) {
      ops::matmul_into(target, sum.of(x, i), b, /*accumulate=*/false, padded);
    });
  }
  return sum.finish();
}

void expansion_gradient(const Tensor& target, bool accumulate, const Tensor& of_y, PanelGather& x) {
  for (int64_t i = 0; i < x.count(); ++i)
    ops::matmul_into(target, x.of(of_y, i).t(), x.take(i), accumulate || i > 0);
}

Tensor gather_features(const Tensor& x, int64_t width, const Group& row) {
  if (row.alone() || !x.defined()) return x;
  const auto rows_of = [](const Tensor& y) { return y.dim() == 1 ? y.unsqueeze(0) : y; };
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = width;
  const Tensor whole = pooled_empty(sizes, x.options());
  PanelGather panels(rows_of(x.detach()), width, row);
  for (int64_t i = 0; i < panels.count(); ++i) panels.of(rows_of(whole), i).copy_(panels.take(i));
  const auto backward = [=, shape = x.sizes().vec()](const Tensors& /*saved*/,
                                                     const Tensors& given) {
    const Tensor of_whole = rows_of(given[0]);
    PanelSum sum(of_whole.size(0), width, of_whole.options(), row);
    for (int64_t i = 0; i < sum.count(); ++i)
      sum.add(i, [&](const Tensor& target) { target.copy_(sum.of(of_whole, i)); });
    return Tensors{sum.finish().view(shape)};
  };
  return ops::attach_backward({x}, {whole}, {}, backward)[0];
}

}  // namespace lambent::parallel
