#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"
#include "lambent/kernels/formulas/norm.h"

namespace lambent::kernels::cuda {
namespace {

/// Every card gives a block 48 KiB without being asked, and the reductions take a little.
constexpr int64_t kMostSharedBytes = 47 << 10;

__global__ void __launch_bounds__(kMostThreads) norm_kernel(const Norm args) {
  norm_row(args, blockIdx.x);
}

/// Each block sums the vectors' gradients over its rows, in shared memory if they fit. A thread
/// keeps to its own columns.
__global__ void __launch_bounds__(kMostThreads)
    norm_backward_kernel(const Norm args, const NormGradients gradients, int vectors, bool shared,
                         float* parts) {
  float* part = parts + blockIdx.x * vectors * args.width;
  float* sums = shared ? shared_floats() : part;
  const auto each_sum = [&](const auto& visit) {
    for (int vector = 0; vector < vectors; ++vector) {
      for_each_vector(args.width,
                      [&](int64_t i, int64_t lanes) { visit(vector * args.width + i, lanes); });
    }
  };
  each_sum([&](int64_t i, int64_t lanes) { store(sums + i, Floats{}, lanes); });
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x)
    norm_backward_row(args, gradients, row, sums);
  if (!shared) return;
  each_sum([&](int64_t i, int64_t lanes) { store(part + i, load(sums + i, lanes), lanes); });
}

}  // namespace

void norm(const Norm& args) { launch(norm_kernel, {args.rows, team_for(args.width)}, args); }

void norm_backward(const Norm& args, const NormGradients& gradients) {
  const Array outputs[] = {gradients.weight, gradients.bias, gradients.gate};
  int vectors = args.phase == Phase::apply ? 0 : 3;
  while (vectors > 0 && !outputs[vectors - 1]) --vectors;
  const int64_t stride = vectors * args.width;
  const bool shared = stride * 4 <= kMostSharedBytes;
  const int64_t threads = team_for(args.width);
  const int64_t blocks = std::min(args.rows, kResidentBlocks * (kMostThreads / threads));
  const auto memory = scratch(blocks * stride * 4);
  auto* parts = static_cast<float*>(memory.get());
  launch(norm_backward_kernel, {blocks, threads, shared ? stride * 4 : 0}, args, gradients, vectors,
         shared, parts);
  for (int i = 0; i < vectors; ++i)
    sum_parts(parts + i * args.width, blocks, stride, args.width, outputs[i]);
}

}  // namespace lambent::kernels::cuda
