// ATen has no CPU product of bf16 with an fp32 result, which gradients and logits need, and its
// fp32 product runs at half speed on AMD chips. So this file feeds oneDNN's tile kernel itself.
//
// A slab of b is packed once, for all threads, and stays in the last-level cache. A task packs a
// block of rows of a into its own L2 cache, and sweeps the slab's panels past it.

#include "lambent/base/pool.h"
#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/pack.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

constexpr int64_t kPanel = 64;  // columns
constexpr int64_t kSlabDepth = 1536;
constexpr int64_t kSlabWords = 1536 << 10;
constexpr int64_t kBlockWords = 150 << 10;
constexpr int64_t kFewRows = 4;

/// Writes `count` finished sums at (row, column) of the result.
LAMBENT_INLINE void finish(const Matmul& args, const float* sums, int64_t row, int64_t column,
                           int64_t count) {
  const Array out = from_corner(args.out, row, column).values;
  for_each_vector(count, [=, bias = args.bias, add = args.accumulate](int64_t i, auto lanes) {
    Floats sum = load(sums + i, lanes);
    if (bias != nullptr) sum += load(bias + column + i, lanes);
    if (add) sum += load(out, i, lanes);
    store(out, i, sum, lanes);
  });
}

/// b as panels of [depth, kPanel] words.
template <bool Pairs>
void pack_slab(const Matmul& args, uint32_t* slab) {
  const int64_t panels = ceil_div(args.n, kPanel);
  const auto pack = [&](int64_t panel, int64_t row, int64_t rows) {
    const int64_t offset = panel * words_for<Pairs>(args.k) + words_for<Pairs>(row);
    pack_right<Pairs>(from_corner(args.b, row, panel * kPanel), rows,
                      smaller(kPanel, args.n - panel * kPanel), slab + offset * kPanel, kPanel);
  };
  // Either way round, a task reads whole lines of b from end to end.
  constexpr int64_t kBand = 16;
  const int64_t pieces = args.b.transposed ? panels : ceil_div(args.k, kBand);
  const int64_t tasks = task_count(pieces, args.k * args.n / pieces);
  parallel_tasks(tasks, [&](int64_t task) {
    const Range mine = even_part(pieces, tasks, task);
    for (int64_t piece = mine.begin; piece < mine.end; ++piece) {
      if (args.b.transposed) {
        pack(piece, 0, args.k);
        continue;
      }
      for (int64_t panel = 0; panel < panels; ++panel) {
        pack(panel, piece * kBand, smaller(kBand, args.k - piece * kBand));
      }
    }
  });
}

/// The block height with which the last thread ends soonest.
int64_t block_height(int64_t m, int64_t depth) {
  constexpr int64_t kOverhead = 2;  // of streaming the slab, in rows
  const auto time = [&](int64_t height) {
    return ceil_div(ceil_div(m, height), thread_count()) * (height + kOverhead);
  };
  int64_t best = 32;
  for (int64_t height = 48; height <= 128 && height * depth <= kBlockWords; height += 16) {
    if (time(height) <= time(best)) best = height;
  }
  return best;
}

/// Rounding errors grow with the length of a running sum, and fp32 is chosen for accuracy, so its
/// sums restart now and then. `tile.c` is followed by as much room again.
template <bool Pairs>
void multiply_in_runs(const Tile& tile) {
  constexpr int64_t kRun = Pairs ? kSlabDepth : 256;
  const int64_t size = tile.m * tile.c_stride;
  for (int64_t done = 0; done < tile.depth; done += kRun) {
    Tile run = tile;
    run.depth = smaller(kRun, tile.depth - done);
    run.a += done;
    run.b += done * tile.b_stride;
    run.c += done > 0 ? size : 0;
    multiply_tile(run, Pairs);
    for (int64_t i = 0; done > 0 && i < size; i += kLanes)
      add_to(tile.c + i, load(run.c + i), kLanes);
  }
}

template <bool Pairs>
void multiply_slab(const Matmul& args) {
  const int64_t depth = words_for<Pairs>(args.k);
  const int64_t panels = ceil_div(args.n, kPanel);
  const pool::Buffer slab(panels * depth * kPanel * 4);
  pack_slab<Pairs>(args, slab.as<uint32_t>());

  const int64_t height = block_height(args.m, depth);
  const int64_t blocks = ceil_div(args.m, height);
  const int64_t sweeps = smaller(panels, ceil_div(thread_count(), blocks));
  const int64_t stride = round_up(depth, 32) + 16;  // an odd count of lines uses all cache sets
  parallel_tasks(blocks * sweeps, height * (stride + 2 * kPanel) * 4,
                 [&](int64_t task, auto* scratch) {
                   const int64_t top = task / sweeps * height;
                   const int64_t rows = smaller(height, args.m - top);
                   Carver carver(scratch);
                   auto* sums = carver.take<float>(2 * height * kPanel);
                   auto* block = carver.take<uint32_t>(height * stride);
                   pack_left<Pairs>(from_corner(args.a, top, 0), rows, args.k, block, stride);
                   const Range mine = even_part(panels, sweeps, task % sweeps);
                   for (int64_t panel = mine.begin; panel < mine.end; ++panel) {
                     const int64_t columns = smaller(kPanel, args.n - panel * kPanel);
                     const uint32_t* right = slab.as<uint32_t>() + panel * depth * kPanel;
                     multiply_in_runs<Pairs>(
                         {rows, columns, depth, block, stride, right, kPanel, sums, kPanel});
                     for (int64_t row = 0; row < rows; ++row) {
                       finish(args, sums + row * kPanel, top + row, panel * kPanel, columns);
                     }
                   }
                 });
}

template <bool Pairs>
void multiply(const Matmul& args) {
  const int64_t passes = ceil_div(words_for<Pairs>(args.k), kSlabDepth);
  const int64_t slab_k = round_up(ceil_div(args.k, passes), 32);
  const int64_t panels = ceil_div(args.n, kPanel);
  const int64_t slabs = ceil_div(panels * kPanel * words_for<Pairs>(slab_k), kSlabWords);
  const int64_t slab_n = ceil_div(panels, slabs) * kPanel;

  // A bf16 result is rounded once, after the last pass.
  const bool staged = passes > 1 && args.out.values.bf16;
  const pool::Buffer staging(staged ? args.m * slab_n * 4 : 0);
  for (int64_t left = 0; left < args.n; left += slab_n) {
    Matmul part = args;
    part.n = smaller(slab_n, args.n - left);
    part.out = staged ? Matrix{{staging.as<float>()}, slab_n} : from_corner(args.out, 0, left);
    if (args.bias != nullptr) part.bias += left;
    for (int64_t done = 0; done < args.k; done += slab_k) {
      part.k = smaller(slab_k, args.k - done);
      part.a = from_corner(args.a, 0, done);
      part.b = from_corner(args.b, done, left);
      multiply_slab<Pairs>(part);
      part.bias = nullptr;
      part.accumulate = true;
    }
    if (!staged) continue;
    const Matmul rounding{.out = args.out};
    parallel_ranges(args.m, part.n, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        finish(rounding, staging.as<float>() + row * slab_n, row, left, part.n);
      }
    });
  }
}

/// With few rows, as in sampling, packing b would cost more than the product: take dot products.
void multiply_few_rows(const Matmul& args) {
  constexpr int64_t kGroup = 4;  // columns that share each load of a
  parallel_ranges(ceil_div(args.n, kGroup), kGroup * args.k, [&](Range groups) {
    for (int64_t left = groups.begin * kGroup; left < groups.end * kGroup; left += kGroup) {
      const int64_t columns = smaller(kGroup, args.n - left);
      for (int64_t row = 0; row < args.m; ++row) {
        const Array a = from_corner(args.a, row, 0).values;
        const Array b = from_corner(args.b, 0, left).values;
        Floats partial[kGroup] = {};
        for_each_vector(args.k, [&](int64_t i, auto lanes) {
          const Floats x = load(a, i, lanes);
#pragma GCC unroll 4
          for (int64_t j = 0; j < kGroup; ++j) {
            partial[j] += x * load(b, smaller(j, columns - 1) * args.b.stride + i, lanes);
          }
        });
        float sums[kLanes];
        for (int64_t j = 0; j < kGroup; ++j) sums[j] = sum_lanes(partial[j]);
        finish(args, sums, row, left, columns);
      }
    }
  });
}

}  // namespace

void matmul(const Matmul& args) {
  if (args.m <= kFewRows && !args.a.transposed && args.b.transposed) {
    multiply_few_rows(args);
  } else {
    with_operand_form(args.a.values, [&]<bool Pairs>() { multiply<Pairs>(args); });
  }
}

}  // namespace lambent::kernels::LAMBENT_ISA
