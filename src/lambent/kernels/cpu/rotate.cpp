#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/simd.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

LAMBENT_INLINE Floats swap_neighbours(Floats x) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Floats))));
  return as<Floats>(as<Pairs>(x) << 32U | as<Pairs>(x) >> 32U);
}

[[gnu::flatten]] void rotate_token(const Rotate args, int64_t batch, int64_t token) {
  const int64_t half = args.width / 2;
  const int64_t angles = batch * args.angle_batch_stride + token * half;
  const auto at = [&](const Heads& x, int64_t head) {
    return x.values + (batch * x.batch_stride + head * x.head_stride + token * x.token_stride);
  };
  for (int64_t head = 0; head < args.heads; ++head) {
    const Array x = at(args.x, head);
    const Array out = at(args.out, head);
    if (args.neighbours) {
      for_each_vector(args.width, [&](int64_t i, auto lanes) {
        const Floats cos = load(args.cos + angles + i / 2, lanes / 2);
        const Floats sin = load(args.sin + angles + i / 2, lanes / 2) * (args.inverse ? -1.F : 1.F);
        const Floats pairs = load(x, i, lanes);
        store(out, i, pairs * zip_low(cos, cos) + swap_neighbours(pairs) * zip_low(-sin, sin),
              lanes);
      });
      continue;
    }
    for_each_vector(half, [&](int64_t i, auto lanes) {
      const Floats cos = load(args.cos + angles + i, lanes);
      const Floats sin = load(args.sin + angles + i, lanes) * (args.inverse ? -1.F : 1.F);
      const Floats first = load(x, i, lanes);
      const Floats second = load(x, half + i, lanes);
      store(out, i, first * cos - second * sin, lanes);
      store(out, half + i, second * cos + first * sin, lanes);
    });
  }
}

}  // namespace

void rotate(const Rotate& args) {
  parallel_ranges(args.batch * args.length, args.heads * args.width, [&](Range tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      rotate_token(args, token / args.length, token % args.length);
    }
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
