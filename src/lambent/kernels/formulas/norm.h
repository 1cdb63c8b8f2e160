#pragma once

#include <cmath>

#include "lambent/base/random.h"
#include "lambent/kernels/formulas/vectors.h"

namespace lambent::kernels::LAMBENT_ISA {

/// Dropout on one token's features.
class RowDropout {
 public:
  LAMBENT_INLINE RowDropout(const Norm& args, int64_t row)
      : dropout_(args.dropout),
        key_(on() ? dropout_row(dropout_.token_keys[row], dropout_.site, 0) : 0),
        columns_(counting_from(static_cast<uint32_t>(args.first_column))) {}

  LAMBENT_INLINE Floats operator()(Floats x, int64_t column) const {
    if (!on()) return x;
    const Words pairs =
        dropout_pair(Words{} + key_, (columns_ + static_cast<uint32_t>(column)) >> 1U);
    const Words draws = select((columns_ & 1U) != 0, pairs, pairs << 16U);
    return select(draws >= (dropout_.threshold << 16U), x * dropout_.scale, Floats{});
  }

 private:
  LAMBENT_INLINE bool on() const { return dropout_.token_keys != nullptr; }

  Dropout dropout_;
  uint32_t key_;
  Words columns_;
};

/// Stores residual + gate dropout(x), unless that is x, and returns its sum in each lane.
template <class Count>
LAMBENT_INLINE Floats add_inputs(const Norm& args, int64_t row) {
  const int64_t start = row * args.width;
  const RowDropout drop(args, row);
  Floats total{};
  for_each_vector(Count{args.width}, [&](int64_t i, auto lanes) {
    Floats x = drop(load(args.x, start + i, lanes), i);
    if (args.gate) x *= load(args.gate, i, lanes);
    if (args.residual) x += load(args.residual, start + i, lanes);
    total += args.sum ? store(args.sum, start + i, x, lanes) : x;
  });
  return total;
}

template <class Count = int64_t>
LAMBENT_ROW void norm_row(const Norm args, int64_t row) {
  const int64_t start = row * args.width;
  const auto width = static_cast<float>(args.width);
  const Array sum = args.sum ? args.sum : args.x;
  float mean = 0;
  float variance = 0;
  if (args.phase == Phase::apply) {
    mean = args.statistics[2 * row];
    variance = args.statistics[2 * row + 1];
    wait_for_team();  // before they are overwritten
  } else {
    const Floats total = add_inputs<Count>(args, row);
    mean = args.centred && args.normalises ? sum_lanes(total) / width : 0;
    Floats squares{};
    for_each_vector(Count{args.normalises ? args.width : 0}, [&](int64_t i, auto lanes) {
      const Floats centred = first_lanes(load(sum, start + i, lanes) - mean, lanes);
      squares += centred * centred;
      // This pass reads only the cache, so memory is free to bring the next row.
      prefetch(args.x, start + args.width + i);
      prefetch(args.out, start + i);
    });
    variance = sum_lanes(squares) / width;
  }
  const float gain = args.normalises ? 1 / sqrtf(variance + args.eps) : 1;
  if (leads_team()) {
    args.statistics[2 * row] = mean;
    args.statistics[2 * row + 1] = args.phase == Phase::measure ? variance : gain;
  }
  if (args.phase == Phase::measure) return;

  for_each_vector(Count{args.width}, [&](int64_t i, auto lanes) {
    Floats y = (load(sum, start + i, lanes) - mean) * gain;
    if (args.weight) y *= load(args.weight, i, lanes);
    if (args.bias) y += load(args.bias, i, lanes);
    store(args.out, start + i, y, lanes);
  });
}

/// `sums` holds the gradients of the weight, the bias and the gate.
template <class Count = int64_t>
LAMBENT_ROW void norm_backward_row(const Norm args, const NormGradients gradients, int64_t row,
                                   float* sums) {
  const int64_t start = row * args.width;
  const auto width = static_cast<float>(args.width);
  const Array sum = args.sum ? args.sum : args.x;
  const float mean = args.statistics[2 * row];
  const float gain = args.statistics[2 * row + 1];
  const auto normalised = [&](int64_t i, auto lanes) {
    return (load(sum, start + i, lanes) - mean) * gain;
  };
  const auto weighted = [&](Floats gradient, int64_t i, auto lanes) {
    return args.weight ? gradient * load(args.weight, i, lanes) : gradient;
  };

  float shift = args.phase == Phase::apply ? gradients.means[2 * row] : 0;
  float slope = args.phase == Phase::apply ? gradients.means[2 * row + 1] : 0;
  if (args.phase != Phase::apply && args.normalises) {
    Floats total{};
    Floats along{};
    for_each_vector(Count{args.width}, [&](int64_t i, auto lanes) {
      const Floats given = load(gradients.out, start + i, lanes);
      const Floats y = normalised(i, lanes);
      const Floats gradient = weighted(given, i, lanes);
      total += gradient;
      along += gradient * y;
      prefetch(gradients.x, start + i);
      if (gradients.weight) add_to(sums + i, given * y, lanes);
      if (gradients.bias) add_to(sums + args.width + i, given, lanes);
    });
    shift = args.centred ? sum_lanes(total) / width : 0;
    slope = sum_lanes(along) / width;
  }
  if (args.phase == Phase::measure) {
    if (!leads_team()) return;
    gradients.means[2 * row] = shift;
    gradients.means[2 * row + 1] = slope;
    return;
  }

  const RowDropout drop(args, row);
  for_each_vector(Count{args.width}, [&](int64_t i, auto lanes) {
    const Floats given = weighted(load(gradients.out, start + i, lanes), i, lanes);
    Floats gradient = (given - shift - normalised(i, lanes) * slope) * gain;
    if (gradients.sum) gradient += load(gradients.sum, start + i, lanes);
    if (gradients.residual) store(gradients.residual, start + i, gradient, lanes);
    if (args.gate) {
      add_to(sums + 2 * args.width + i, gradient * load(args.x, start + i, lanes), lanes);
      gradient *= load(args.gate, i, lanes);
    }
    store(gradients.x, start + i, drop(gradient, i), lanes);
    prefetch(gradients.out, start + args.width + i);
    prefetch(sum, start + args.width + i);
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
