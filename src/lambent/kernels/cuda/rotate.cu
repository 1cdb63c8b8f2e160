#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"
#include "lambent/kernels/formulas/rotate.h"

namespace lambent::kernels::cuda {
namespace {

/// A block has all heads of one token, since one head would not fill a warp.
template <class Count>
__global__ void __launch_bounds__(kMostThreads)
    rotate_kernel(const Rotate args, unsigned vectors_in_a_head) {
  const auto length = static_cast<unsigned>(args.length);
  for (unsigned vector = threadIdx.x; vector < args.heads * vectors_in_a_head;
       vector += blockDim.x) {
    const int64_t i = vector % vectors_in_a_head * kLanes;
    rotate_vector(args, {blockIdx.x / length, vector / vectors_in_a_head, blockIdx.x % length}, i,
                  lanes_at(i, Count{leading_features(args)}));
  }
}

}  // namespace

void rotate(const Rotate& args) {
  const int64_t vectors = ceil_div(leading_features(args), kLanes);
  const Grid grid{args.batch * args.length, team_for(args.heads * vectors * kLanes)};
  const auto start = [&]<class Count>() {
    launch(rotate_kernel<Count>, grid, args, static_cast<unsigned>(vectors));
  };
  const Heads &x = args.x, &out = args.out;
  with_alignment(start, leading_features(args), args.cos, args.sin, x.values, x.batch_stride,
                 x.head_stride, x.token_stride, out.values, out.batch_stride, out.head_stride,
                 out.token_stride);
}

}  // namespace lambent::kernels::cuda
