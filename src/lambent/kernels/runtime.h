#pragma once

// What the kernels borrow from LibTorch, behind functions that need none of its headers.

#include <cstddef>
#include <cstdint>

#include "lambent/base/arithmetic.h"

namespace lambent::kernels {

int64_t thread_count();

/// How many tasks to cut `items` of `item_size` elements into: a few for each thread, so that a
/// slow one delays little, but none too small to be worth a thread.
int64_t task_count(int64_t items, int64_t item_size);

using TaskFunction = void (*)(const void* closure, int64_t task, std::byte* scratch);
void run_tasks(int64_t count, size_t scratch_bytes, TaskFunction function, const void* closure);

/// Calls body(task, scratch) for each task. A thread has `scratch_bytes` of its own. It starts on
/// its even share of the tasks, whose data the last kernel left in its cache, and then helps out.
template <class Body>
void parallel_tasks(int64_t count, size_t scratch_bytes, const Body& body) {
  const auto call = [](const void* closure, int64_t task, std::byte* scratch) {
    (*static_cast<const Body*>(closure))(task, scratch);
  };
  run_tasks(count, scratch_bytes, call, &body);
}

template <class Body>
void parallel_tasks(int64_t count, const Body& body) {
  parallel_tasks(count, 0, [&](int64_t task, std::byte*) { body(task); });
}

/// Calls body(range) on parts of [0, items).
template <class Body>
void parallel_ranges(int64_t items, int64_t item_size, const Body& body) {
  const int64_t tasks = task_count(items, item_size);
  parallel_tasks(tasks, [&](int64_t task) { body(even_part(items, tasks, task)); });
}

/// c[m, n] (+)= a[m, depth] b[depth, n], on oneDNN's generated kernels (AMX, AVX-512, AVX2), or
/// on BLAS. The operands are 32-bit words: one fp32 each, or two bf16 that are neighbours in the
/// sum. Each new shape generates code, so callers keep to a few.
struct Tile {
  int64_t m, n, depth;
  const uint32_t* a;
  int64_t a_stride;
  const uint32_t* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool accumulate = false;
};
void multiply_tile(const Tile& tile, bool bf16);

}  // namespace lambent::kernels
