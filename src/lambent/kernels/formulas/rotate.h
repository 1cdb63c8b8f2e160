#pragma once

#include "lambent/kernels/formulas/vectors.h"

namespace lambent::kernels::LAMBENT_ISA {

/// How many of a head's features rotate_vector() is called on. The rest are their partners.
[[gnu::always_inline]] constexpr int64_t leading_features(const Rotate& args) {
  return args.neighbours ? args.width : args.width / 2;
}

struct HeadPlace {
  int64_t batch, head, token;
};

LAMBENT_INLINE void rotate_vector(const Rotate& args, HeadPlace place, int64_t i, auto lanes) {
  const int64_t half = args.width / 2;
  const int64_t angles = place.batch * args.angle_batch_stride + place.token * half;
  const auto head_of = [&](const Heads& all) {
    return all.values + (place.batch * all.batch_stride + place.head * all.head_stride +
                         place.token * all.token_stride);
  };
  const Array x = head_of(args.x);
  const Array out = head_of(args.out);
  const float direction = args.inverse ? -1 : 1;
  if (args.neighbours) {
    const Floats cos = load(args.cos + angles + i / 2, lanes / 2);
    const Floats sin = load(args.sin + angles + i / 2, lanes / 2) * direction;
    const Floats pairs = load(x, i, lanes);
    store(out, i, pairs * zip_low(cos, cos) + swap_neighbours(pairs) * zip_low(-sin, sin), lanes);
    return;
  }
  const Floats cos = load(args.cos + angles + i, lanes);
  const Floats sin = load(args.sin + angles + i, lanes) * direction;
  const Floats first = load(x, i, lanes);
  const Floats second = load(x, half + i, lanes);
  store(out, i, first * cos - second * sin, lanes);
  store(out, half + i, second * cos + first * sin, lanes);
}

}  // namespace lambent::kernels::LAMBENT_ISA
