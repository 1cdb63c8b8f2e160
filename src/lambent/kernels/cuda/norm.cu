#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"
#include "lambent/kernels/formulas/norm.h"

namespace lambent::kernels::cuda {
namespace {

/// Every card gives a block 48 KiB without being asked, and the reductions take a little.
constexpr int64_t kMostSharedBytes = 47 << 10;

template <class Count>
__global__ void __launch_bounds__(kMostThreads) norm_kernel(const Norm args) {
  for_each_vector(Count{args.width}, [&](int64_t i, auto /*lanes*/) {
    fetch_ahead(blockIdx.x * args.width + i, args.x, args.residual);
  });
  norm_row<Count>(args, blockIdx.x);
}

/// Each block sums the vectors' gradients over its rows, in shared memory if they fit. A thread
/// keeps to its own columns.
template <class Count>
__global__ void __launch_bounds__(kMostThreads)
    norm_backward_kernel(const Norm args, const NormGradients gradients, int vectors, bool shared,
                         float* parts) {
  float* part = parts + blockIdx.x * vectors * args.width;
  float* sums = shared ? shared_floats() : part;
  const auto each_sum = [&](const auto& visit) {
    for (int vector = 0; vector < vectors; ++vector) {
      for_each_vector(Count{args.width},
                      [&](int64_t i, auto lanes) { visit(vector * args.width + i, lanes); });
    }
  };
  each_sum([&](int64_t i, auto lanes) { store(sums + i, Floats{}, lanes); });
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
    for_each_vector(Count{args.width}, [&](int64_t i, auto /*lanes*/) {
      fetch_ahead(row * args.width + i, gradients.out, args.sum, gradients.sum);
    });
    norm_backward_row<Count>(args, gradients, row, sums);
  }
  if (!shared) return;
  each_sum([&](int64_t i, auto lanes) { store(part + i, load(sums + i, lanes), lanes); });
}

}  // namespace

void norm(const Norm& args) {
  const auto start = [&]<class Count>() {
    launch(norm_kernel<Count>, {args.rows, team_for(args.width)}, args);
  };
  with_alignment(start, args.width, args.x, args.residual, args.weight, args.bias, args.gate,
                 args.sum, args.out);
}

void norm_backward(const Norm& args, const NormGradients& gradients) {
  const Array outputs[] = {gradients.weight, gradients.bias, gradients.gate};
  int vectors = args.phase == Phase::apply ? 0 : 3;
  while (vectors > 0 && !outputs[vectors - 1]) --vectors;
  const int64_t stride = vectors * args.width;
  const bool shared = stride * 4 <= kMostSharedBytes;
  const int64_t threads = team_for(args.width);
  const int64_t blocks = std::min(args.rows, kResidentBlocks * kMostThreads / threads);
  const auto memory = scratch(blocks * stride * 4);
  auto* parts = static_cast<float*>(memory.get());
  const auto start = [&]<class Count>() {
    launch(norm_backward_kernel<Count>, {blocks, threads, shared ? stride * 4 : 0}, args, gradients,
           vectors, shared, parts);
  };
  with_alignment(start, args.width, args.x, args.weight, args.gate, args.sum, gradients.out,
                 gradients.sum, gradients.x, gradients.residual);
  sum_parts(parts, blocks, {vectors, args.width, gradients.weight, gradients.bias, gradients.gate});
}

}  // namespace lambent::kernels::cuda
