#pragma once

// Differentiable collectives. The loss is taken to be the sum of all members' losses, so the
// backward pass of each is its transpose. Every member must call them, and run their backward.

#include "lambent/mesh/group.h"

namespace lambent {

/// The sum of every member's x.
Tensor all_reduce(const Tensor& x, const Group& group);

/// Every member's x, joined along the first dim.
Tensor all_gather(const Tensor& x, const Group& group);

/// This member's equal part, along the first dim, of the sum of every member's x.
Tensor reduce_scatter(const Tensor& x, const Group& group);

/// Sends sent[m] rows of x to member m, and joins the received[m] rows that come from each.
Tensor all_to_all(const Tensor& x, const std::vector<int64_t>& received,
                  const std::vector<int64_t>& sent, const Group& group);

}  // namespace lambent
