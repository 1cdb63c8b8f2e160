// Attention for the one new token of a sequence, as in sampling. Packing the keys would cost more
// than the products, so they are read where they lie, and a vector spans keys.

#include "lambent/kernels/cpu/attention_tiles.h"
#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

/// The query's product with each of the first `count` keys.
LAMBENT_INLINE Floats products(Array query, Matrix keys, int64_t count, int64_t width) {
  Floats parts[kLanes] = {};
  for_each_vector(width, [&](int64_t i, auto lanes) {
    const Floats x = load(query, i, lanes);
#pragma GCC unroll 16
    for (int64_t key = 0; key < kLanes; ++key) {
      parts[key] += x * load(keys.values, smaller(key, count - 1) * keys.stride + i, lanes);
      prefetch(keys.values, (key + 2 * kLanes) * keys.stride + i);
    }
  });
  return sums_of_each(parts);
}

/// sums[width] += weights[count] values[count, width]
LAMBENT_INLINE void add_values(const float* weights, Matrix values, int64_t count, int64_t width,
                               float* sums) {
  for_each_vector(width, [&](int64_t i, auto lanes) {
    Floats parts[4] = {};
#pragma GCC unroll 16
    for (int64_t key = 0; key < kLanes; ++key) {
      const int64_t at =
          smaller(key, count - 1) * values.stride + i;  // past the end, weights are 0
      parts[key % 4] += weights[key] * load(values.values, at, lanes);
      prefetch(values.values, (key + 2 * kLanes) * values.stride + i);
    }
    add_to(sums + i, (parts[0] + parts[1]) + (parts[2] + parts[3]), kLanes);
  });
}

[[gnu::flatten]] void attend(const Attention args, const AttentionTask& task,
                             const QueryBlock& block, float* sums, float* weights) {
  const Range seen = block.keys_in_sight();
  const auto from_key = [&](const Heads& x, int64_t key) {
    return head_matrix(x, task.document.batch, task.key_head,
                       task.document.first_key + seen.begin + key);
  };
  const Array query = block.in(args.q).values;
  Floats tops = splat(-kFar);
  for_each_vector(seen.size(), [&](int64_t key, auto count) {
    const Floats scores = products(query, from_key(args.k, key), count, args.width);
    store(weights + key, first_lanes(scores * (args.scale * kLog2E), count, -kInfinity));
    tops = max(load(weights + key), tops);
  });
  const float top = max_lanes(tops);
  Floats totals{};
  std::memset(sums, 0, round_up(args.width, kLanes) * 4);
  for_each_vector(seen.size(), [&](int64_t key, auto count) {
    store(weights + key, exp2(load(weights + key) - top));
    totals += load(weights + key);
    add_values(weights + key, from_key(args.v, key), count, args.width, sums);
  });
  const float total = sum_lanes(totals);
  for_each_vector(args.width, [&](int64_t i, auto lanes) {
    store(block.in(args.out).values, i, total == 0 ? Floats{} : load(sums + i) / total, lanes);
  });
  args.log_sum_exp[block.index()] = (top + __builtin_log2f(total)) / kLog2E;
}

}  // namespace

void attention_for_one_query(const Attention& args) {
  const int64_t sums = round_up(args.width, kLanes);
  parallel_tasks(args.task_count, (sums + most_keys(args)) * 4, [&](int64_t i, std::byte* scratch) {
    auto* memory = reinterpret_cast<float*>(scratch);
    for_each_query_block(args, args.tasks[i], [&](const QueryBlock& block) {
      attend(args, args.tasks[i], block, memory, memory + sums);
    });
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
