#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "lambent/kernels/runtime.h"
#include "lambent/optim/forms.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::optim {
namespace {

using kernels::SquareSums;

/// Tensors are cut at fixed places, so sums do not depend on the number of threads.
constexpr int64_t kChunk = 32768;
/// Both passes run over about this many elements at a time, so that the second finds them in cache.
constexpr int64_t kWavePerThread = 262144;

struct Chunk {
  size_t tensor;
  Range elements;
  SquareSums sums;
};

void append_chunks(std::vector<Chunk>& chunks, size_t tensor, int64_t size) {
  for (int64_t first = 0; first < size; first += kChunk) {
    chunks.push_back({tensor, {first, std::min(size, first + kChunk)}, {}});
  }
}

template <class Body>
void for_each_chunk(std::vector<Chunk>& chunks, const Body& body) {
  int64_t elements = 0;
  for (const Chunk& chunk : chunks) elements += chunk.elements.size();
  const int64_t count = std::ssize(chunks);
  const int64_t tasks = std::min(count, ceil_div(elements, 2 * kChunk));
  kernels::parallel_tasks(tasks, [&](int64_t task) {
    const Range mine = even_part(count, tasks, task);
    for (int64_t i = mine.begin; i < mine.end; ++i) body(chunks[i]);
  });
}

}  // namespace

Tensor cpu_square_sums(const kernels::Table& table, const Tensors& tensors) {
  std::vector<Chunk> chunks;
  for (size_t i = 0; i < tensors.size(); ++i) append_chunks(chunks, i, tensors[i].numel());
  for_each_chunk(chunks, [&](Chunk& chunk) {
    const kernels::Array values = ops::array(tensors[chunk.tensor]) + chunk.elements.begin;
    chunk.sums.update = table.square_sum(values, chunk.elements.size());
  });
  Tensor sums = at::zeros({std::ssize(tensors), 1}, at::kDouble);
  for (const Chunk& chunk : chunks) sums.data_ptr<double>()[chunk.tensor] += chunk.sums.update;
  return sums;
}

Tensor cpu_step(const kernels::Table& table, std::span<const Slot> slots,
                const StepOptions& options) {
  Tensor ratios = at::ones({std::ssize(slots)}, at::kDouble);
  if (options.skip.defined() && options.skip.item<double>() != 0) return ratios;
  const float scale = options.gradient_scale.defined() ? options.gradient_scale.item<float>() : 1;
  std::vector<kernels::Update> updates;
  updates.reserve(slots.size());
  for (const Slot& slot : slots) table.begin_update(updates.emplace_back(update_for(slot)), scale);

  const Tensor square_sums = at::zeros({std::ssize(slots), 2}, at::kDouble);
  auto* sums = square_sums.data_ptr<double>();
  // Shards go in one wave, for the sake of one collective.
  const int64_t wave =
      options.sum_over_shards ? INT64_MAX : kWavePerThread * kernels::thread_count();
  size_t end = 0;
  do {
    const size_t begin = end;
    std::vector<Chunk> chunks;
    for (int64_t elements = 0; end < slots.size() && elements < wave; ++end) {
      append_chunks(chunks, end, slots[end].weight.numel());
      elements += slots[end].weight.numel();
    }
    for_each_chunk(chunks, [&](Chunk& chunk) {
      chunk.sums = table.measure_update(updates[chunk.tensor], chunk.elements);
    });
    for (const Chunk& chunk : chunks) {
      sums[2 * chunk.tensor] += chunk.sums.weight;
      sums[2 * chunk.tensor + 1] += chunk.sums.update;
    }
    if (options.sum_over_shards) options.sum_over_shards(square_sums);
    for (size_t i = begin; i < end; ++i) {
      ratios.data_ptr<double>()[i] = table.set_rate(updates[i], {sums[2 * i], sums[2 * i + 1]});
    }
    for_each_chunk(chunks, [&](const Chunk& chunk) {
      table.apply_update(updates[chunk.tensor], chunk.elements);
    });
  } while (end < slots.size());
  return ratios;
}

}  // namespace lambent::optim
