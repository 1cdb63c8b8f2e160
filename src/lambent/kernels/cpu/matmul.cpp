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

constexpr int64_t kPanel = 64, kWidePanel = 384;  // columns
constexpr int64_t kSlabDepth = 1536;
constexpr int64_t kSlabWords = 1536 << 10;
constexpr int64_t kBlockWords = 150 << 10;
constexpr int64_t kTallestBlock = 128;
constexpr int64_t kFewRows = 4;

template <bool Bf16, bool Accumulates>
[[gnu::flatten]] void finish_as(const Matmul args, const float* sums, int64_t stride, Range rows,
                                Range columns) {
  const float* bias = args.bias != nullptr ? args.bias + columns.begin : nullptr;
  for (int64_t row = rows.begin; row < rows.end; ++row, sums += stride) {
    const Array out{(args.out.values + (row * args.out.stride + columns.begin)).data, Bf16};
    for_each_vector(columns.size(), [&](int64_t i, auto lanes) {
      Floats sum = load(sums + i, lanes);
      if (bias != nullptr) sum += load(bias + i, lanes);
      if (Accumulates) sum += load(out, i, lanes);
      store(out, i, sum, lanes);
      prefetch(out, i + columns.size());  // for the next panel
    });
  }
}

/// Writes finished sums, whose rows are `stride` apart, to these rows and columns of the result.
LAMBENT_INLINE void finish(const Matmul& args, const float* sums, int64_t stride, Range rows,
                           Range columns) {
  if (args.accumulate) return finish_as<false, true>(args, sums, stride, rows, columns);
  if (args.out.values.bf16) return finish_as<true, false>(args, sums, stride, rows, columns);
  finish_as<false, false>(args, sums, stride, rows, columns);
}

/// b, cut into columns that are packed as [depth, width] words.
template <bool Pairs>
struct Panels {
  explicit Panels(const Matmul& args)
      : args(args),
        depth(words_for<Pairs>(args.k)),
        width(shallow() ? smaller(round_up(args.n, kPanel), kWidePanel) : kPanel),
        count(ceil_div(args.n, width)) {}

  /// Writing the result then takes most of the time, so it goes in long rows, 16 at a time.
  bool shallow() const { return depth <= 32; }
  int64_t words() const { return depth * width; }
  Range columns(int64_t panel) const {
    return {panel * width, smaller((panel + 1) * width, args.n)};
  }

  /// Some rows of one, into their place among its words.
  void pack(int64_t panel, Range rows, uint32_t* out) const {
    pack_right<Pairs>(from_corner(args.b, rows.begin, panel * width), rows.size(),
                      columns(panel).size(), out + words_for<Pairs>(rows.begin) * width, width);
  }

  /// Either way round, a task reads whole lines of b from end to end.
  void pack_all(uint32_t* slab) const {
    constexpr int64_t kBand = 16;
    const int64_t pieces = args.b.transposed ? count : ceil_div(args.k, kBand);
    parallel_ranges(pieces, args.k * args.n / pieces, [&](Range mine) {
      for (int64_t piece = mine.begin; piece < mine.end; ++piece) {
        if (args.b.transposed) {
          pack(piece, {0, args.k}, slab + piece * words());
          continue;
        }
        for (int64_t panel = 0; panel < count; ++panel)
          pack(panel, {piece * kBand, smaller((piece + 1) * kBand, args.k)},
               slab + panel * words());
      }
    });
  }

  const Matmul& args;
  int64_t depth, width, count;
};

/// An odd count of lines uses all cache sets.
constexpr int64_t left_stride(int64_t depth) { return round_up(depth, 32) + 16; }

/// The block height with which the last thread ends soonest.
int64_t block_height(int64_t m, int64_t depth) {
  constexpr int64_t kOverhead = 2;  // of streaming the slab, in rows
  const auto time = [&](int64_t height) {
    return ceil_div(ceil_div(m, height), thread_count()) * (height + kOverhead);
  };
  int64_t best = 32;
  for (int64_t height = 48; height <= kTallestBlock && height * depth <= kBlockWords;
       height += 16) {
    if (time(height) <= time(best)) best = height;
  }
  return best;
}

/// Rounding errors grow with the length of a running sum, and fp32 is chosen for accuracy, so its
/// sums restart now and then, which a tile that accumulates would not do. `tile.c` is followed by
/// as much room again.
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

/// Some rows of the result in some panels, each of which packed(panel) gives.
template <bool Pairs>
void multiply_block(const Panels<Pairs>& b, Range rows, Range panels, Carver carver,
                    const auto& packed) {
  const Matmul& args = b.args;
  const int64_t stride = left_stride(b.depth);
  const int64_t step = smaller(b.shallow() ? 16 : kTallestBlock, rows.size());
  auto* sums = carver.take<float>(2 * step * b.width);
  auto* left = carver.take<uint32_t>(rows.size() * stride);
  pack_left<Pairs>(from_corner(args.a, rows.begin, 0), rows.size(), args.k, left, stride);
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    const uint32_t* right = packed(panel);
    for (int64_t top = rows.begin; top < rows.end; top += step) {
      const Range some{top, smaller(top + step, rows.end)};
      multiply_in_runs<Pairs>({some.size(), b.columns(panel).size(), b.depth,
                               left + (top - rows.begin) * stride, stride, right, b.width, sums,
                               b.width});
      finish(args, sums, b.width, some, b.columns(panel));
    }
  }
}

template <bool Pairs>
void multiply_slab(const Matmul& args) {
  const Panels<Pairs> b(args);
  // If one block has all the rows, each panel is used once, and is packed just before.
  const bool shared = args.m > kTallestBlock;
  const pool::Buffer slab(shared ? b.count * b.words() * 4 : 0);
  if (shared) b.pack_all(slab.as<uint32_t>());

  const int64_t height = shared ? block_height(args.m, b.depth) : args.m;
  const int64_t blocks = ceil_div(args.m, height);
  const int64_t sweeps = smaller(b.count, ceil_div(thread_count(), blocks));
  const int64_t own_words = shared ? 0 : b.words();
  const int64_t words = own_words + height * (2 * b.width + left_stride(b.depth));
  parallel_tasks(blocks * sweeps, words * 4, [&](int64_t task, std::byte* scratch) {
    Carver carver(scratch);
    auto* own = carver.take<uint32_t>(own_words);
    const auto packed = [&](int64_t panel) {
      if (shared) return slab.as<uint32_t>() + panel * b.words();
      b.pack(panel, {0, args.k}, own);
      return own;
    };
    const int64_t top = task / sweeps * height;
    multiply_block(b, {top, smaller(top + height, args.m)},
                   even_part(b.count, sweeps, task % sweeps), carver, packed);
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
      finish(rounding, staging.as<float>() + rows.begin * slab_n, slab_n, rows,
             {left, left + part.n});
    });
  }
}

/// Some columns of the result, as dot products.
[[gnu::flatten]] void dot_columns(const Matmul args, Range columns) {
  constexpr int64_t kGroup = 4;     // columns that share each load of a
  constexpr int64_t kAhead = 3072;  // elements
  const int64_t ahead = round_up(ceil_div(kAhead, args.k), kGroup) * args.b.stride;
  for (int64_t left = columns.begin; left < columns.end; left += kGroup) {
    const int64_t count = smaller(kGroup, columns.end - left);
    const Array b = from_corner(args.b, 0, left).values;
    for (int64_t row = 0; row < args.m; ++row) {
      const Array a = from_corner(args.a, row, 0).values;
      Floats partial[kGroup] = {};
      for_each_vector(args.k, [&](int64_t i, auto lanes) {
        const Floats x = load(a, i, lanes);
#pragma GCC unroll 4
        for (int64_t j = 0; j < kGroup; ++j) {
          prefetch(b, ahead + kGroup * i + j * kLanes);  // in memory's order, which is fastest
          partial[j] += x * load(b, smaller(j, count - 1) * args.b.stride + i, lanes);
        }
      });
      float sums[kLanes];
      for (int64_t j = 0; j < kGroup; ++j) sums[j] = sum_lanes(partial[j]);
      finish(args, sums, 0, {row, row + 1}, {left, left + count});
    }
  }
}

/// With few rows, as in sampling, packing b would cost more than the product.
void multiply_few_rows(const Matmul& args) {
  parallel_ranges(args.n, args.k, [&](Range columns) { dot_columns(args, columns); });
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
