// Arguments are copied into locals throughout, so that stores cannot be taken to change them.

#include "lambent/kernels/cpu/entries.h"
#include "lambent/kernels/cpu/simd.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

LAMBENT_INLINE Floats load_weight(const Weights& w, int64_t i, int64_t lanes) {
  const Floats weight = load(w.weight, i, lanes);
  return w.residual != nullptr ? weight + load(w.residual + i, lanes) : weight;
}

LAMBENT_INLINE void store_weight(const Weights& w, int64_t i, Floats weight, int64_t lanes) {
  const Floats stored = store(w.weight, i, weight, lanes);
  if (w.residual != nullptr) store(w.residual + i, weight - stored, lanes);
  if (w.copy) store(w.copy, i, weight, lanes);
}

LAMBENT_INLINE Floats adam_update(const Adam& a, Floats first, Floats second, Floats weight) {
  return a.correction1 * first / (sqrt(a.correction2 * second) + a.eps) + a.decay * weight;
}

/// Advances the moments and returns the update.
LAMBENT_INLINE Floats advance(const Weights& w, const Adam& a, int64_t i, Floats weight,
                              int64_t lanes) {
  const Floats gradient = a.gradient_scale * load(w.gradient, i, lanes) + a.coupled_decay * weight;
  const Floats first = a.beta1 * load(w.first + i, lanes) + a.gain1 * gradient;
  const Floats second = a.beta2 * load(w.second + i, lanes) + a.gain2 * gradient * gradient;
  store(w.first + i, first, lanes);
  store(w.second + i, second, lanes);
  return adam_update(a, first, second, weight);
}

/// `update(index, weight, lanes)` gives a vector of the update.
template <class Update>
LAMBENT_INLINE SquareSums square_sums(const Weights& w, const Update& update) {
  Floats weights{};
  Floats updates{};
  for_each_vector(w.count, [&](int64_t i, auto lanes) {
    const Floats weight = load_weight(w, i, lanes);
    const Floats u = first_lanes(update(i, weight, lanes), lanes);
    weights += weight * weight;
    updates += u * u;
  });
  return {sum_lanes(weights), sum_lanes(updates)};
}

template <class Update>
LAMBENT_INLINE void descend(const Weights& w, float rate, const Update& update) {
  for_each_vector(w.count, [&](int64_t i, auto lanes) {
    const Floats weight = load_weight(w, i, lanes);
    store_weight(w, i, weight - rate * update(i, weight, lanes), lanes);
  });
}

}  // namespace

[[gnu::flatten]] double square_sum(Array values, int64_t count) {
  Floats sums{};
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Floats x = load(values, i, lanes);
    sums += x * x;
  });
  return sum_lanes(sums);
}

[[gnu::flatten]] void adam_step(const Weights& weights, const Adam& adam, float rate) {
  const Weights w = weights;
  descend(w, rate, [&w, a = adam](int64_t i, Floats weight, auto lanes) {
    return advance(w, a, i, weight, lanes);
  });
}

[[gnu::flatten]] SquareSums adam_advance(const Weights& weights, const Adam& adam) {
  const Weights w = weights;
  return square_sums(w, [&w, a = adam](int64_t i, Floats weight, auto lanes) {
    return advance(w, a, i, weight, lanes);
  });
}

[[gnu::flatten]] void adam_apply(const Weights& weights, const Adam& adam, float rate) {
  const Weights w = weights;
  descend(w, rate, [&w, a = adam](int64_t i, Floats weight, auto lanes) {
    return adam_update(a, load(w.first + i, lanes), load(w.second + i, lanes), weight);
  });
}

[[gnu::flatten]] SquareSums momentum_norms(const Weights& weights, float gradient_scale,
                                           float decay) {
  const Weights w = weights;
  return square_sums(w, [&](int64_t i, Floats weight, auto lanes) {
    return gradient_scale * load(w.gradient, i, lanes) + decay * weight;
  });
}

[[gnu::flatten]] void momentum_step(const Weights& weights, const Momentum& momentum, float rate) {
  const Weights w = weights;
  descend(w, rate, [&w, m = momentum](int64_t i, Floats weight, auto lanes) {
    const Floats push = m.gain * (m.gradient_scale * load(w.gradient, i, lanes) + m.decay * weight);
    const Floats velocity = m.momentum * load(w.first + i, lanes) + push;
    store(w.first + i, velocity, lanes);
    return m.nesterov ? push + m.momentum * velocity : velocity;
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
