#include "lambent/parallel/grid_linear.h"

#include "lambent/base/error.h"
#include "lambent/ops/matmul.h"
#include "lambent/parallel/grid.h"
#include "lambent/tensor/autograd.h"

namespace lambent::ops {

Tensor grid_linear(const Tensor& x, const Tensor& w, const Tensor& bias, const Grid& grid) {
  require(x.dim() > 0 && w.dim() == 2 &&
              x.size(-1) * grid.row.size() == w.size(1) * grid.column.size() &&
              (!bias.defined() || bias.sizes().equals({w.size(0)})),
          "grid_linear: on a ", grid.column.size(), "x", grid.row.size(),
          " grid, x is [..., in / columns], w [out / columns, in / rows] and the bias [out / "
          "columns]; got x ",
          x.sizes(), " and w ", w.sizes(), ".");
  const int64_t inputs = x.size(-1) * grid.row.size();
  const auto gathered = [=, dtype = x.scalar_type()](const Tensor& block) {
    return parallel::gather_features(dense(block.detach(), dtype), inputs, grid.column);
  };
  const Tensor flat = x.dim() == 1 ? x.unsqueeze(0) : x.flatten(0, -2);
  const auto backward = [=, has_bias = bias.defined()](const Tensors& saved, const Tensors& given) {
    const Tensor& of_y = given[0];
    Tensors result{parallel::contract(of_y, gathered(saved[1]), {}, grid.row)};
    const auto wide = of_y.options().dtype(sum_type(of_y));
    const Tensor term = pooled_empty({of_y.size(1), inputs}, wide);
    parallel::PanelGather panels(saved[0], inputs, grid.row);
    parallel::expansion_gradient(term, /*accumulate=*/false, of_y, panels);
    parallel::PanelSum sum(term.size(0), inputs, wide, grid.column);
    for (int64_t i = 0; i < sum.count(); ++i)
      sum.add(i, [&](const Tensor& target) { target.copy_(sum.of(term, i)); });
    result.push_back(sum.finish());
    if (has_bias) grid.column.all_reduce(result.emplace_back(sum_rows(of_y)));
    return result;
  };
  const Tensor y =
      parallel::expand(flat, gathered(w).t(), bias.defined() ? bias.detach() : bias, grid.row);
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = w.size(0);
  return attach_backward({flat, w, bias}, {y}, {flat, w}, backward)[0].view(sizes);
}

}  // namespace lambent::ops
