#pragma once

// How the rows of a matrix are dealt to blocks. The counts do not depend on the card, so neither
// does the order of any sum.

#include <algorithm>

#include "lambent/kernels/cuda/vectors.h"

namespace lambent::kernels::cuda {

constexpr int kMostThreads = 256;
/// About what the largest cards hold at a time. Each leaves a row of partial sums.
constexpr int64_t kResidentBlocks = 1024;

/// The threads that cover `width` in the fewest equal rounds.
constexpr int64_t team_for(int64_t width) {
  const int64_t vectors = std::max<int64_t>(ceil_div(width, kLanes), 1);
  return round_up(ceil_div(vectors, ceil_div(vectors, kMostThreads)), kWarp);
}

/// body<Count>(), where Count is Aligned if all these widths, strides and arrays are.
void with_alignment(const auto& body, const auto&... all) {
  are_aligned(all...) ? body.template operator()<Aligned>() : body.template operator()<int64_t>();
}

/// For columns that do not meet: a thread has one vector of them, in every `parts`-th row.
struct Tiling {
  int64_t rows, width, threads, tiles, parts;

  Tiling(int64_t rows, int64_t width, int64_t blocks)
      : rows(rows),
        width(width),
        threads(team_for(width)),
        tiles(std::max<int64_t>(ceil_div(width, threads * kLanes), 1)),
        parts(std::min(rows, ceil_div(blocks, tiles))) {}

  Grid grid() const { return {tiles * parts, threads}; }

  LAMBENT_INLINE int64_t part() const { return blockIdx.x / static_cast<unsigned>(tiles); }
  LAMBENT_INLINE int64_t column() const {
    return ((blockIdx.x - part() * tiles) * threads + threadIdx.x) * kLanes;
  }
};

/// Vectors of one width that lie side by side in rows of partial sums. Any may be absent.
struct Totals {
  int64_t count, width;
  Array first, second, third;
};

/// Sums the rows of parts[rows, count * width].
void sum_parts(const float* parts, int64_t rows, const Totals& totals);

}  // namespace lambent::kernels::cuda
