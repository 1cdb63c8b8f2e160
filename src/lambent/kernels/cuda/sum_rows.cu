#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"

namespace lambent::kernels::cuda {
namespace {

constexpr int kSummingWarps = 16;

/// A block has a warp's width of columns, and each of its warps some of the parts.
__global__ void __launch_bounds__(kSummingWarps* kWarp)
    sum_parts_kernel(const float* rows, int64_t parts, int64_t stride, int64_t columns, Array out) {
  __shared__ float of_warps[kSummingWarps][kWarp];
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned place = threadIdx.x % kWarp;
  const int64_t column = int64_t{blockIdx.x} * kWarp + place;
  float sum = 0;
  if (column < columns) {
    for (int64_t part = warp; part < parts; part += kSummingWarps)
      sum += rows[part * stride + column];
  }
  of_warps[warp][place] = sum;
  wait_for_team();
  if (warp > 0 || column >= columns) return;
  for (int other = 1; other < kSummingWarps; ++other) sum += of_warps[other][place];
  store(out, column, splat(sum), 1);
}

__global__ void __launch_bounds__(kMostThreads)
    sum_rows_kernel(const Matrix x, const Tiling tiling, float* parts) {
  const int64_t i = tiling.column();
  const int64_t lanes = lanes_at(i, tiling.width);
  if (lanes <= 0) return;
  Floats sum{};
  for (int64_t row = tiling.part(); row < tiling.rows; row += tiling.parts)
    sum += load(x.values, row * x.stride + i, lanes);
  store(parts + tiling.part() * tiling.width + i, sum, lanes);
}

}  // namespace

void sum_parts(const float* rows, int64_t parts, int64_t stride, int64_t columns, Array out) {
  if (!out) return;
  launch(sum_parts_kernel, {ceil_div(columns, kWarp), kSummingWarps * kWarp}, rows, parts, stride,
         columns, out);
}

void sum_rows(const SumRows& args) {
  const Tiling tiling(args.rows, args.columns, kResidentBlocks);
  const auto memory = scratch(tiling.parts * args.columns * 4);
  auto* parts = static_cast<float*>(memory.get());
  launch(sum_rows_kernel, tiling.grid(), args.x, tiling, parts);
  sum_parts(parts, tiling.parts, args.columns, args.columns, args.out);
}

}  // namespace lambent::kernels::cuda
