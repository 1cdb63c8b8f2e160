#include "lambent/mesh/collectives.h"

#include <numeric>

#include "lambent/base/error.h"
#include "lambent/tensor/autograd.h"

namespace lambent {
namespace {

Tensor with_rows(const Tensor& x, int64_t rows) {
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.at(0) = rows;
  return pooled_empty(sizes, x.options());
}

Tensor linked(const Tensor& x, const Tensor& out, std::function<Tensor(const Tensor&)> transpose) {
  return ops::attach_backward(
      {x}, {out}, {},
      [transpose = std::move(transpose)](const Tensors& /*saved*/, const Tensors& given) {
        return Tensors{transpose(given[0])};
      })[0];
}

}  // namespace

Tensor all_reduce(const Tensor& x, const Group& group) {
  if (group.alone()) return x;
  const Tensor sum = pooled_copy(x, x.scalar_type());
  group.all_reduce(sum);
  return linked(x, sum, [group](const Tensor& given) { return all_reduce(given, group); });
}

Tensor all_gather(const Tensor& x, const Group& group) {
  if (group.alone()) return x;
  const Tensor whole = with_rows(x, x.size(0) * group.size());
  group.all_gather(whole, dense(x.detach()));
  return linked(x, whole, [group](const Tensor& given) { return reduce_scatter(given, group); });
}

Tensor reduce_scatter(const Tensor& x, const Group& group) {
  if (group.alone()) return x;
  require(x.size(0) % group.size() == 0, "reduce_scatter: ", group.size(), " ranks do not divide ",
          x.size(0), " rows.");
  const Tensor part = with_rows(x, x.size(0) / group.size());
  group.reduce_scatter(part, dense(x.detach()));
  return linked(x, part, [group](const Tensor& given) { return all_gather(given, group); });
}

Tensor all_to_all(const Tensor& x, const std::vector<int64_t>& received,
                  const std::vector<int64_t>& sent, const Group& group) {
  if (group.alone()) return x;
  const Tensor out = with_rows(x, std::reduce(received.begin(), received.end()));
  group.all_to_all(out, dense(x.detach()), received, sent);
  return linked(x, out,
                [=](const Tensor& given) { return all_to_all(given, sent, received, group); });
}

}  // namespace lambent
