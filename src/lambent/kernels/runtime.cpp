#include "lambent/kernels/runtime.h"

#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "lambent/base/pool.h"

namespace lambent::kernels {

int64_t thread_count() { return at::get_num_threads(); }

int64_t task_count(int64_t items, int64_t item_size) {
  constexpr int64_t kSmallestTask = 16384;
  constexpr int64_t kTasksPerThread = 8;
  const int64_t worthwhile = std::max<int64_t>(items * item_size / kSmallestTask, 1);
  return std::min({items, worthwhile, kTasksPerThread * thread_count()});
}

void run_tasks(int64_t count, size_t scratch_bytes, TaskFunction function, const void* closure) {
  const int64_t workers = std::min(count, thread_count());
  // One allocation, so that the pool sees the same requests whatever the timing of the threads.
  const size_t share = (scratch_bytes + 127) / 128 * 128;
  const pool::Buffer scratch(share * workers);
  struct alignas(128) Queue {
    std::atomic<int64_t> taken = 0;
  };
  std::vector<Queue> queues(workers);
  at::parallel_for(0, workers, 1, [&](int64_t worker, int64_t /*end*/) {
    for (int64_t turn = 0; turn < workers; ++turn) {
      const int64_t owner = (worker + turn) % workers;
      const Range tasks = even_part(count, workers, owner);
      std::atomic<int64_t>& taken = queues[owner].taken;
      while (taken < tasks.size()) {
        const int64_t task = tasks.begin + taken++;
        if (task < tasks.end) function(closure, task, scratch.as<std::byte>() + worker * share);
      }
    }
    // ATen's own kernels reconfigure the AMX tiles, which brgemm would not notice.
    at::native::cpublas::brgemm_release();
  });
}

void multiply_tile(const Tile& t, bool bf16) {
  using at::native::cpublas::brgemm;
  if (bf16) {
    brgemm(t.m, t.n, 2 * t.depth, 2 * t.a_stride, t.b_stride, t.c_stride, t.accumulate,
           reinterpret_cast<const at::BFloat16*>(t.a), reinterpret_cast<const at::BFloat16*>(t.b),
           t.c, /*is_vnni=*/true);
  } else {
    brgemm(t.m, t.n, t.depth, t.a_stride, t.b_stride, t.c_stride, t.accumulate,
           reinterpret_cast<const float*>(t.a), reinterpret_cast<const float*>(t.b), t.c);
  }
}

}  // namespace lambent::kernels
