#pragma once

// Powers and logarithms of vectors. Both pass NaN on.

#include <numbers>

#include "lambent/kernels/cpu/simd.h"

namespace lambent::kernels::LAMBENT_ISA {

constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr float kInfinity = __builtin_inff();

/// 2^x for x < 128, and exactly 0 from -126.5 down. The relative error is 2e-7, or 1e-4 when
/// `Rough`, which is for results that are rounded to bf16 next.
template <bool Rough = false>
LAMBENT_INLINE Floats exp2(Floats x) {
  constexpr float kShifter = 0x1.8p23F + 127;  // leaves round(x) + 127 in the lowest bits
  x = max(splat(-127), x);
  const Floats shifted = x + kShifter;
  const Floats f = x - (shifted - kShifter);
  const auto power = as<Floats>(as<Words>(shifted) << 23U);
  if constexpr (Rough)
    return power * (1 + f * (0.693282928F + f * (0.242210969F + f * 0.0550089309F)));
  const Floats high = 0.0555073374F + f * (0.00967151281F + f * 0.00132647272F);
  return power * (1 + f * (0.693146978F + f * (0.240222421F + f * high)));
}

/// For positive, normal x, to 1e-7.
LAMBENT_INLINE Floats log2(Floats x) {
  constexpr int32_t kRootHalfBits = 0x3F3504F3;
  const Ints exponent = (as<Ints>(x) - kRootHalfBits) >> 23;
  const auto mantissa = as<Floats>(as<Ints>(x) - exponent * (1 << 23));  // within sqrt(2) of 1
  const Floats t = (mantissa - 1) / (mantissa + 1);
  const Floats s = t * t;
  const Floats atanh = t * (1 + s * (1.F / 3 + s * (1.F / 5 + s * (1.F / 7 + s * (1.F / 9)))));
  return __builtin_convertvector(exponent, Floats) + 2 * kLog2E * atanh + 0 * x;
}

}  // namespace lambent::kernels::LAMBENT_ISA
