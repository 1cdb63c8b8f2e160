#pragma once

// Arguments are copied into locals throughout, so that stores cannot be taken to change them.

#include <cmath>

#include "lambent/kernels/formulas/vectors.h"

namespace lambent::kernels::LAMBENT_ISA {

LAMBENT_INLINE Weights stretch_of(const Weights& whole, Range elements) {
  const int64_t at = elements.begin;
  const auto offset = [at](float* data) { return data != nullptr ? data + at : nullptr; };
  return {elements.size(),     whole.weight + at,    whole.gradient + at, offset(whole.residual),
          offset(whole.first), offset(whole.second), whole.copy + at};
}

LAMBENT_INLINE Floats load_weight(const Weights& w, int64_t i, auto lanes) {
  const Floats weight = load(w.weight, i, lanes);
  return w.residual != nullptr ? weight + load(w.residual + i, lanes) : weight;
}

LAMBENT_INLINE void store_weight(const Weights& w, int64_t i, Floats weight, auto lanes) {
  const Floats stored = store(w.weight, i, weight, lanes);
  if (w.residual != nullptr) store(w.residual + i, weight - stored, lanes);
  if (w.copy) store(w.copy, i, weight, lanes);
}

LAMBENT_INLINE Floats adam_update(const Adam& a, Floats first, Floats second, Floats weight) {
  return a.correction1 * first / (sqrt(a.correction2 * second) + a.eps) + a.decay * weight;
}

/// Advances the moments and returns the update.
LAMBENT_INLINE Floats advance(const Weights& w, const Adam& a, int64_t i, Floats weight,
                              auto lanes) {
  const Floats gradient = a.gradient_scale * load(w.gradient, i, lanes) + a.coupled_decay * weight;
  const Floats first = a.beta1 * load(w.first + i, lanes) + a.gain1 * gradient;
  const Floats second = a.beta2 * load(w.second + i, lanes) + a.gain2 * gradient * gradient;
  store(w.first + i, first, lanes);
  store(w.second + i, second, lanes);
  return adam_update(a, first, second, weight);
}

/// `update(index, weight, lanes)` gives a vector of the update.
template <class Count, class Direction>
LAMBENT_INLINE SquareSums square_sums(const Weights& w, const Direction& update) {
  Floats weights{};
  Floats updates{};
  for_each_vector(Count{w.count}, [&](int64_t i, auto lanes) {
    const Floats weight = load_weight(w, i, lanes);
    const Floats u = first_lanes(update(i, weight, lanes), lanes);
    weights += weight * weight;
    updates += u * u;
  });
  return {sum_lanes(weights), sum_lanes(updates)};
}

template <class Count, class Direction>
LAMBENT_INLINE void descend(const Weights& w, float rate, const Direction& update) {
  for_each_vector(Count{w.count}, [&](int64_t i, auto lanes) {
    const Floats weight = load_weight(w, i, lanes);
    store_weight(w, i, weight - rate * update(i, weight, lanes), lanes);
  });
}

template <class Count = int64_t>
LAMBENT_ROW double square_sum(Array values, int64_t count) {
  Floats sums{};
  for_each_vector(Count{count}, [&](int64_t i, auto lanes) {
    const Floats x = load(values, i, lanes);
    sums += x * x;
  });
  return sum_lanes(sums);
}

LAMBENT_ROW void begin_update(Update& update, float gradient_scale) {
  const double step = ++*update.step;
  update.adam.gradient_scale = update.momentum.gradient_scale = gradient_scale;
  update.adam.correction1 = static_cast<float>(1 / (1 - pow(update.beta1, step)));
  update.adam.correction2 = static_cast<float>(1 / (1 - pow(update.beta2, step)));
}

/// Advances the moments of an update that adapts.
template <class Count = int64_t>
LAMBENT_ROW SquareSums measure_update(const Update& update, Range elements) {
  if (!update.adapts) return {};
  const Weights w = stretch_of(update.whole, elements);
  if (update.has_second_moment) {
    return square_sums<Count>(w, [&w, a = update.adam](int64_t i, Floats weight, auto lanes) {
      return advance(w, a, i, weight, lanes);
    });
  }
  const float scale = update.momentum.gradient_scale;
  return square_sums<Count>(
      w, [&, decay = update.measured_decay](int64_t i, Floats weight, auto lanes) {
        return scale * load(w.gradient, i, lanes) + decay * weight;
      });
}

LAMBENT_ROW double set_rate(Update& update, SquareSums sums) {
  double ratio = 1;
  if (update.adapts && sums.weight != 0 && sums.update != 0) {
    const Trust& t = update.trust;
    const double weight = ::sqrt(sums.weight);
    ratio = t.coefficient * weight / (::sqrt(sums.update) + t.decay * weight + t.eps);
    ratio = ratio < t.least ? t.least : ratio;  // unlike fmax, it lets NaN through
    ratio = ratio > t.most ? t.most : ratio;
  }
  const double before = update.lr_in_momentum ? update.lr * ratio : ratio;
  const double after = update.lr_in_momentum ? 1 : update.lr;
  update.momentum.gain = static_cast<float>(before);
  update.rate = static_cast<float>(update.has_second_moment ? before * after : after);
  return ratio;
}

template <class Count = int64_t>
LAMBENT_ROW void apply_update(const Update& update, Range elements) {
  const Weights w = stretch_of(update.whole, elements);
  if (!update.has_second_moment) {
    descend<Count>(w, update.rate, [&w, m = update.momentum](int64_t i, Floats weight, auto lanes) {
      const Floats push =
          m.gain * (m.gradient_scale * load(w.gradient, i, lanes) + m.decay * weight);
      const Floats velocity = m.momentum * load(w.first + i, lanes) + push;
      store(w.first + i, velocity, lanes);
      return m.nesterov ? push + m.momentum * velocity : velocity;
    });
  } else if (update.adapts) {
    descend<Count>(w, update.rate, [&w, a = update.adam](int64_t i, Floats weight, auto lanes) {
      return adam_update(a, load(w.first + i, lanes), load(w.second + i, lanes), weight);
    });
  } else {
    descend<Count>(w, update.rate, [&w, a = update.adam](int64_t i, Floats weight, auto lanes) {
      return advance(w, a, i, weight, lanes);
    });
  }
}

}  // namespace lambent::kernels::LAMBENT_ISA
