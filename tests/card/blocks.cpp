// Runs a grid of CUDA blocks on one CPU thread. A warp runs as far as the next barrier before the
// next warp starts, and the order alternates, so a missing barrier gives a wrong result.

#include <c10/core/Allocator.h>
#include <c10/util/BFloat16.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <mutex>
#include <span>
#include <vector>

#include "lambent/base/error.h"
#include "lambent/kernels/cuda/platform.h"

namespace lambent::kernels::cuda {
namespace {

constexpr int kWarpSize = 32;

struct Fiber {
  enum State : uint8_t { kReady, kAtExchange, kAtBarrier, kDone };

  State state = kReady;
  float offered = 0, received = 0;
  int partner = 0;
  jmp_buf place;
  std::vector<char> stack;
};

std::array<Fiber, 1024> fibers;
jmp_buf scheduler;
const std::function<void()>* thread_body = nullptr;
std::vector<float> shared_memory;

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp): swapcontext would make a system call each time
void pause_at(Fiber::State state) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  if (_setjmp(self.place) == 0) _longjmp(scheduler, 1);
}

void live_as_fiber() {
  for (;;) {
    (*thread_body)();
    pause_at(Fiber::kDone);
  }
}

void start(Fiber& fiber) {
  fiber.stack.resize(64 << 10);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
  makecontext(&context, live_as_fiber, 0);
  setcontext(&context);
}

void resume(Fiber& fiber) {
  threadIdx.x = &fiber - fibers.data();
  if (_setjmp(scheduler) != 0) return;
  if (fiber.stack.empty()) start(fiber);
  _longjmp(fiber.place, 1);
}
// NOLINTEND(modernize-avoid-setjmp-longjmp)

void run_warp(std::span<Fiber> warp, bool backwards) {
  for (;;) {
    for (int i = 0; i < kWarpSize; ++i) resume(warp[backwards ? kWarpSize - 1 - i : i]);
    const auto exchanging = std::ranges::count(warp, Fiber::kAtExchange, &Fiber::state);
    if (exchanging == 0) return;
    require(exchanging == kWarpSize, "only some threads of a warp came to an exchange.");
    for (Fiber& fiber : warp) fiber.received = warp[fiber.partner].offered;
  }
}

void run_block(std::span<Fiber> block, bool backwards) {
  const int64_t warps = std::ssize(block) / kWarpSize;
  for (;;) {
    for (int64_t i = 0; i < warps; ++i)
      run_warp(block.subspan((backwards ? warps - 1 - i : i) * kWarpSize, kWarpSize), backwards);
    const auto waiting = std::ranges::count(block, Fiber::kAtBarrier, &Fiber::state);
    if (waiting == 0) return;
    require(waiting == std::ssize(block), "only some threads of a block came to a barrier.");
  }
}

}  // namespace

void run_grid(Grid grid, const std::function<void()>& thread) {
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  require(grid.threads > 0 && grid.threads % kWarpSize == 0 && grid.threads <= std::ssize(fibers) &&
              grid.shared_bytes <= 48 << 10,
          "a card would refuse this launch.");
  thread_body = &thread;
  gridDim.x = grid.blocks;
  blockDim.x = grid.threads;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    shared_memory.assign(grid.shared_bytes / 4, NAN);
    run_block(std::span(fibers).first(grid.threads), blockIdx.x % 2 == 1);
  }
}

void __syncthreads() { pause_at(Fiber::kAtBarrier); }  // NOLINT

float exchange(float x, int bits) {
  Fiber& self = fibers[threadIdx.x];
  self.offered = x;
  self.partner = static_cast<int>(threadIdx.x % kWarpSize) ^ bits;
  pause_at(Fiber::kAtExchange);
  return self.received;
}

float* shared_floats() { return shared_memory.data(); }
uint32_t bf16_pair(float first, float second) {
  return c10::BFloat16(first).x | uint32_t{c10::BFloat16(second).x} << 16U;
}
void* current_stream() { return nullptr; }

std::shared_ptr<void> scratch(int64_t bytes) {
  const auto block =
      std::make_shared<c10::DataPtr>(c10::GetAllocator(c10::kPrivateUse1)->allocate(bytes));
  return {block, block->get()};
}

}  // namespace lambent::kernels::cuda
