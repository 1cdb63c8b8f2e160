#pragma once

#include "lambent/base/pool.h"
#include "lambent/kernels/cpu/simd.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels::LAMBENT_ISA {

/// Calls body(row, sums) for every row, in parallel; the body adds to sums[columns]. Then calls
/// finish(totals). Each task has sums of its own, and they are added in a fixed order.
template <class Body, class Finish>
void sum_over_rows(int64_t rows, int64_t columns, const Body& body, const Finish& finish) {
  const int64_t tasks = larger(1, task_count(rows, columns));
  const int64_t stride = round_up(columns, 32);
  const pool::Buffer memory(tasks * stride * 4);
  auto* totals = memory.as<float>();
  parallel_tasks(tasks, [&](int64_t task) {
    float* sums = totals + task * stride;
    std::memset(sums, 0, stride * 4);
    const Range mine = even_part(rows, tasks, task);
    for (int64_t row = mine.begin; row < mine.end; ++row) body(row, sums);
  });
  for (int64_t task = 1; task < tasks; ++task) {
    for (int64_t i = 0; i < stride; i += kLanes) {
      add_to(totals + i, load(totals + task * stride + i), kLanes);
    }
  }
  finish(totals);
}

/// Copies to an optional output.
LAMBENT_INLINE void deliver(Array out, const float* totals, int64_t count) {
  for_each_vector(out ? count : 0,
                  [&](int64_t i, auto lanes) { store(out, i, load(totals + i, lanes), lanes); });
}

}  // namespace lambent::kernels::LAMBENT_ISA
