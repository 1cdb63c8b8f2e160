#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"

namespace lambent::kernels::cuda {
namespace {

constexpr int kSummingThreads = 512;
/// Few, since the parts are tall and narrow, and every multiprocessor is to have some.
constexpr int kSummedColumns = 8;
/// Loads that a thread has under way.
constexpr int kAtOnce = 4;

__global__ void __launch_bounds__(kSummingThreads)
    sum_parts_kernel(const float* parts, int64_t rows, const Totals totals) {
  constexpr int64_t kStep = kSummingThreads / kSummedColumns;
  __shared__ float of_warps[kSummingThreads / kWarp][kSummedColumns];
  const int64_t columns = totals.count * totals.width;
  const unsigned place = threadIdx.x % kSummedColumns;
  const int64_t column = int64_t{blockIdx.x} * kSummedColumns + place;
  float sum = 0;
  for (int64_t first = threadIdx.x / kSummedColumns; first < rows && column < columns;
       first += kStep * kLanes) {
    const Floats some = from_lanes([&](int i) {
      return first + i * kStep < rows ? parts[(first + i * kStep) * columns + column] : 0;
    });
    sum += fold(some, std::plus<>());
  }
  for (int bits = kSummedColumns; bits < kWarp; bits *= 2) sum += exchange(sum, bits);
  if (threadIdx.x % kWarp == place) of_warps[threadIdx.x / kWarp][place] = sum;
  wait_for_team();
  if (threadIdx.x != place || column >= columns) return;
  for (int warp = 1; warp < kSummingThreads / kWarp; ++warp) sum += of_warps[warp][place];
  const int64_t vector = column / totals.width;
  const Array later = vector == 1 ? totals.second : totals.third;
  const Array out = vector == 0 ? totals.first : later;
  if (out) store(out, column - vector * totals.width, splat(sum), 1);
}

template <class Element, class Count>
__global__ void __launch_bounds__(kMostThreads)
    sum_rows_kernel(const Element* x, int64_t stride, const Tiling tiling, float* parts) {
  const int64_t i = tiling.column();
  if (i >= tiling.width) return;
  const auto lanes = lanes_at(i, Count{tiling.width});
  Floats sum{};
  int64_t row = tiling.part();
  for (; row + (kAtOnce - 1) * tiling.parts < tiling.rows; row += kAtOnce * tiling.parts) {
    LAMBENT_UNROLL
    for (int j = 0; j < kAtOnce; ++j) sum += load(x + (row + j * tiling.parts) * stride + i, lanes);
  }
  LAMBENT_KEEP_ROLLED
  for (; row < tiling.rows; row += tiling.parts) sum += load(x + row * stride + i, lanes);
  store(parts + tiling.part() * tiling.width + i, sum, lanes);
}

}  // namespace

void sum_parts(const float* parts, int64_t rows, const Totals& totals) {
  launch(sum_parts_kernel, {ceil_div(totals.count * totals.width, kSummedColumns), kSummingThreads},
         parts, rows, totals);
}

void sum_rows(const SumRows& args) {
  const Tiling tiling(args.rows, args.columns, kResidentBlocks);
  const auto memory = scratch(tiling.parts * args.columns * 4);
  auto* parts = static_cast<float*>(memory.get());
  const auto start = [&]<class Count>() {
    const auto on = [&]<class Element>(const Element* x) {
      launch(sum_rows_kernel<Element, Count>, tiling.grid(), x, args.x.stride, tiling, parts);
    };
    const Array x = args.x.values;
    x.bf16 ? on(static_cast<const uint16_t*>(x.data)) : on(static_cast<const float*>(x.data));
  };
  with_alignment(start, args.columns, args.x.values, args.x.stride);
  sum_parts(parts, tiling.parts, {1, args.columns, args.out});
}

}  // namespace lambent::kernels::cuda
