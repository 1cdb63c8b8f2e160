#include "lambent/kernels/cpu/column_sums.h"
#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/functions.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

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
    return {max(Floats{}, x), x > 0 ? splat(1) : Floats{}};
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

LAMBENT_INLINE int64_t input_width(const Activate& args) {
  return args.gated ? 2 * args.width : args.width;
}

LAMBENT_INLINE Floats input(const Activate& args, int64_t row, int64_t column, int64_t lanes) {
  const Floats x = load(args.x, row * input_width(args) + column, lanes);
  return args.bias != nullptr ? x + load(args.bias + column, lanes) : x;
}

template <Activation Function>
[[gnu::flatten]] void activate_row(const Activate args, int64_t row) {
  for_each_vector(args.width, [&](int64_t i, auto lanes) {
    Floats y = evaluate<Function>(input(args, row, i, lanes)).value;
    if (args.gated) y *= input(args, row, args.width + i, lanes);
    store(args.out, row * args.width + i, y, lanes);
  });
}

template <Activation Function>
[[gnu::flatten]] void activate_backward_row(const Activate args, const ActivateGradients gradients,
                                            int64_t row, float* bias_sums) {
  for_each_vector(args.width, [&](int64_t i, auto lanes) {
    const auto emit = [&](int64_t column, Floats gradient) {
      store(gradients.x, row * input_width(args) + column, gradient, lanes);
      if (gradients.bias != nullptr) add_to(bias_sums + column, gradient, lanes);
    };
    const Activated y = evaluate<Function>(input(args, row, i, lanes));
    Floats given = load(gradients.out, row * args.width + i, lanes);
    if (args.gated) {
      const Floats other = input(args, row, args.width + i, lanes);
      emit(args.width + i, given * y.value);
      given *= other;
    }
    emit(i, given * y.slope);
  });
}

}  // namespace

void activate(const Activate& args) {
  with_function(args.function, [&]<Activation Function>() {
    parallel_ranges(args.rows, args.width, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) activate_row<Function>(args, row);
    });
  });
}

void activate_backward(const Activate& args, const ActivateGradients& gradients) {
  with_function(args.function, [&]<Activation Function>() {
    sum_over_rows(
        args.rows, input_width(args),
        [&](int64_t row, float* sums) {
          activate_backward_row<Function>(args, gradients, row, sums);
        },
        [&](const float* totals) { deliver(gradients.bias, totals, input_width(args)); });
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
