#pragma once

#include <numbers>

#include "lambent/kernels/formulas/vectors.h"

namespace lambent::kernels::LAMBENT_ISA {

LAMBENT_INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp2(-max(splat(-126), x * kLog2E))); }

struct Normal {
  Floats cdf, density;
};

/// The standard normal distribution, to 1e-7 (Abramowitz and Stegun, formula 7.1.26).
LAMBENT_INLINE Normal normal(Floats x) {
  constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
  const Floats t = 1 / (1 + 0.3275911F * kRootHalf * max(-x, x));
  const Floats high = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);
  const Floats bell = exp2(x * x * (-kLog2E / 2));
  const Floats tail = 0.5F * bell * t * (0.254829592F + t * (-0.284496736F + t * high));
  return {select(x < 0, tail, 1 - tail), bell * (kRootHalf * std::numbers::inv_sqrtpi_v<float>)};
}

struct Activated {
  Floats value, slope;
};

template <Activation Function>
LAMBENT_INLINE Activated evaluate(Floats x) {
  if constexpr (Function == Activation::gelu) {
    const Normal n = normal(x);
    return {x * n.cdf, n.cdf + x * n.density};
  } else if constexpr (Function == Activation::gelu_tanh) {
    // (1 + tanh(z)) / 2 = sigmoid(2 z)
    constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    constexpr float kCubic = 0.044715F * kLinear;
    const Floats square = x * x;
    const Floats gate = sigmoid(x * (kLinear + kCubic * square));
    return {x * gate, gate + x * gate * (1 - gate) * (kLinear + 3 * kCubic * square)};
  } else if constexpr (Function == Activation::silu) {
    const Floats gate = sigmoid(x);
    return {x * gate, gate + x * gate * (1 - gate)};
  } else {
    return {max(Floats{}, x), select(x > 0, splat(1), Floats{})};
  }
}

template <class Body>
void with_function(Activation function, const Body& body) {
  using enum Activation;
  switch (function) {
    case gelu:
      return body.template operator()<gelu>();
    case gelu_tanh:
      return body.template operator()<gelu_tanh>();
    case relu:
      return body.template operator()<relu>();
    case silu:
      return body.template operator()<silu>();
  }
}

[[gnu::always_inline]] constexpr int64_t input_width(const Activate& args) {
  return args.gated ? 2 * args.width : args.width;
}

LAMBENT_INLINE Floats input(const Activate& args, int64_t row, int64_t column, auto lanes) {
  const Floats x = load(args.x, row * input_width(args) + column, lanes);
  return args.bias ? x + load(args.bias, column, lanes) : x;
}

template <Activation Function>
LAMBENT_INLINE void activate_vector(const Activate& args, int64_t row, int64_t i, auto lanes) {
  Floats y = evaluate<Function>(input(args, row, i, lanes)).value;
  if (args.gated) y *= input(args, row, args.width + i, lanes);
  store(args.out, row * args.width + i, y, lanes);
}

/// Of x, and so of the bias: at a column and, if gated, at the one that it multiplies.
struct InputGradients {
  Floats left, right;
};

template <Activation Function>
LAMBENT_INLINE InputGradients activate_backward_vector(const Activate& args,
                                                       const ActivateGradients& gradients,
                                                       int64_t row, int64_t i, auto lanes) {
  const int64_t at = row * input_width(args) + i;
  const Activated y = evaluate<Function>(input(args, row, i, lanes));
  const Floats given = load(gradients.out, row * args.width + i, lanes);
  InputGradients of{given * y.slope, given * y.value};
  if (args.gated) {
    of.left *= input(args, row, args.width + i, lanes);
    store(gradients.x, at + args.width, of.right, lanes);
  }
  store(gradients.x, at, of.left, lanes);
  return of;
}

}  // namespace lambent::kernels::LAMBENT_ISA
