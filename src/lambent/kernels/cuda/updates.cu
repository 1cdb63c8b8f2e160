// A step is five launches, however many tensors it has.

#include "lambent/kernels/cuda/entries.h"
#include "lambent/kernels/cuda/teams.h"
#include "lambent/kernels/formulas/update.h"

namespace lambent::kernels::cuda {
namespace {

struct ChunkSums {
  float weight, update;
};

LAMBENT_INLINE bool skips(const Updates& updates) {
  return updates.skip != nullptr && *updates.skip;
}

/// The last tensor that starts at or before this block's chunk. Those before it may be empty.
LAMBENT_INLINE const Update& owner_of_chunk(const Updates& updates) {
  const int64_t chunk = blockIdx.x;
  Range among{0, updates.count};
  while (among.size() > 1) {
    const int64_t middle = (among.begin + among.end) / 2;
    among = updates.all[middle].first_chunk <= chunk ? Range{middle, among.end}
                                                     : Range{among.begin, middle};
  }
  return updates.all[among.begin];
}

LAMBENT_INLINE Range elements_of_chunk(const Update& owner) {
  const int64_t first = (blockIdx.x - owner.first_chunk) * kUpdateChunk;
  return overlap({first, first + kUpdateChunk}, {0, owner.whole.count});
}

LAMBENT_INLINE bool is_all_aligned(const Weights& w, Range elements) {
  return are_aligned(elements.size(), w.weight, w.gradient, w.residual, w.first, w.second, w.copy);
}

LAMBENT_INLINE int64_t tensor_of_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void begin_kernel(const Updates updates) {
  const int64_t i = tensor_of_thread();
  if (i >= updates.count || skips(updates)) return;
  begin_update(updates.all[i], updates.gradient_scale != nullptr ? *updates.gradient_scale : 1);
}

__global__ void __launch_bounds__(kMostThreads)
    square_sum_kernel(const Updates updates, ChunkSums* sums) {
  const Update& owner = owner_of_chunk(updates);
  const Range elements = elements_of_chunk(owner);
  const Array values = owner.whole.gradient + elements.begin;
  const double sum = are_aligned(values, elements.size())
                         ? square_sum<Aligned>(values, elements.size())
                         : square_sum(values, elements.size());
  if (leads_team()) sums[blockIdx.x] = {0, static_cast<float>(sum)};
}

__global__ void __launch_bounds__(kMostThreads)
    measure_kernel(const Updates updates, ChunkSums* sums) {
  const Update& owner = owner_of_chunk(updates);
  const Range elements = elements_of_chunk(owner);
  SquareSums own;
  if (!skips(updates))
    own = is_all_aligned(owner.whole, elements) ? measure_update<Aligned>(owner, elements)
                                                : measure_update(owner, elements);
  if (leads_team())
    sums[blockIdx.x] = {static_cast<float>(own.weight), static_cast<float>(own.update)};
}

/// A block for each tensor.
__global__ void __launch_bounds__(kMostThreads)
    total_kernel(const Updates updates, const ChunkSums* sums) {
  const Update& owner = updates.all[blockIdx.x];
  float weight = 0;
  float update = 0;
  for (int64_t i = threadIdx.x; i * kUpdateChunk < owner.whole.count; i += blockDim.x) {
    weight += sums[owner.first_chunk + i].weight;
    update += sums[owner.first_chunk + i].update;
  }
  const SquareSums total{sum_team(weight), sum_team(update)};
  if (leads_team()) updates.sums[blockIdx.x] = total;
}

__global__ void rate_kernel(const Updates updates) {
  const int64_t i = tensor_of_thread();
  if (i >= updates.count) return;
  updates.ratios[i] = skips(updates) ? 1 : set_rate(updates.all[i], updates.sums[i]);
}

__global__ void __launch_bounds__(kMostThreads) apply_kernel(const Updates updates) {
  if (skips(updates)) return;
  const Update& owner = owner_of_chunk(updates);
  const Range elements = elements_of_chunk(owner);
  is_all_aligned(owner.whole, elements) ? apply_update<Aligned>(owner, elements)
                                        : apply_update(owner, elements);
}

Grid thread_for_each_tensor(const Updates& updates) {
  return {ceil_div(updates.count, kWarp), kWarp};
}

void sum_chunks(void (*kernel)(Updates, ChunkSums*), const Updates& updates) {
  const auto memory = scratch(updates.chunks * int64_t{sizeof(ChunkSums)});
  auto* sums = static_cast<ChunkSums*>(memory.get());
  launch(kernel, {updates.chunks, kMostThreads}, updates, sums);
  launch(total_kernel, {updates.count, kMostThreads}, updates, sums);
}

}  // namespace

void square_sums(const Updates& updates) { sum_chunks(square_sum_kernel, updates); }

void measure_updates(const Updates& updates) {
  launch(begin_kernel, thread_for_each_tensor(updates), updates);
  sum_chunks(measure_kernel, updates);
}

void apply_updates(const Updates& updates) {
  launch(rate_kernel, thread_for_each_tensor(updates), updates);
  launch(apply_kernel, {updates.chunks, kMostThreads}, updates);
}

}  // namespace lambent::kernels::cuda
