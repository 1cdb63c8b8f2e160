#pragma once

// cpu/simd.h for a card. A thread's vector is as wide as its widest load of fp32, and a block is
// the team that shares a row.

#include <cmath>
#include <numbers>

#include "lambent/kernels/cuda/platform.h"
#include "lambent/kernels/kernels.h"

#define LAMBENT_INLINE __device__ __forceinline__
#define LAMBENT_ROW LAMBENT_INLINE

namespace lambent::kernels::cuda {

constexpr int64_t kLanes = 4;
constexpr int kWarp = 32;
constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr float kInfinity = INFINITY;

template <class T>
struct alignas(kLanes * sizeof(T)) Vector {
  T a{}, b{}, c{}, d{};

  constexpr Vector() = default;
  constexpr Vector(T all) : a(all), b(all), c(all), d(all) {}  // NOLINT(*-explicit-*)
  constexpr Vector(T a, T b, T c, T d) : a(a), b(b), c(c), d(d) {}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LAMBENT_BY_LANE(Result, op)                                 \
  friend constexpr Vector<Result> operator op(Vector x, Vector y) { \
    return {x.a op y.a, x.b op y.b, x.c op y.c, x.d op y.d};        \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  LAMBENT_BY_LANE(T, +)
  LAMBENT_BY_LANE(T, -)
  LAMBENT_BY_LANE(T, *)
  LAMBENT_BY_LANE(T, /)
  LAMBENT_BY_LANE(T, &)
  LAMBENT_BY_LANE(T, ^)
  LAMBENT_BY_LANE(T, <<)
  LAMBENT_BY_LANE(T, >>)
  LAMBENT_BY_LANE(bool, <)
  LAMBENT_BY_LANE(bool, >)
  LAMBENT_BY_LANE(bool, >=)
  LAMBENT_BY_LANE(bool, !=)
#undef LAMBENT_BY_LANE

  constexpr Vector operator-() const { return {-a, -b, -c, -d}; }
  constexpr Vector& operator+=(Vector y) { return *this = *this + y; }
  constexpr Vector& operator*=(Vector y) { return *this = *this * y; }
};

using Floats = Vector<float>;
using Words = Vector<uint32_t>;
using Halves = Vector<uint16_t>;

template <class T, class Function>
LAMBENT_INLINE auto by_lane(Vector<T> x, Function f) {
  return Vector<decltype(f(x.a))>{f(x.a), f(x.b), f(x.c), f(x.d)};
}

template <class T>
LAMBENT_INLINE Vector<T> select(Vector<bool> condition, Vector<T> x, Vector<T> y) {
  return {condition.a ? x.a : y.a, condition.b ? x.b : y.b, condition.c ? x.c : y.c,
          condition.d ? x.d : y.d};
}

LAMBENT_INLINE Floats splat(float value) { return value; }
LAMBENT_INLINE Words counting_from(uint32_t first) { return Words{0, 1, 2, 3} + first; }
LAMBENT_INLINE Floats zip_low(Floats x, Floats y) { return {x.a, y.a, x.b, y.b}; }
LAMBENT_INLINE Floats swap_neighbours(Floats x) { return {x.b, x.a, x.d, x.c}; }

/// Gives y when either is NaN.
LAMBENT_INLINE Floats max(Floats x, Floats y) { return select(x > y, x, y); }
LAMBENT_INLINE Floats sqrt(Floats x) {
  return by_lane(x, [](float lane) { return sqrtf(lane); });
}
LAMBENT_INLINE Floats exp2(Floats x) {
  return by_lane(x, [](float lane) { return exp2f(lane); });
}

/// x, with `fill` in the lanes past the first `lanes`.
LAMBENT_INLINE Floats first_lanes(Floats x, int64_t lanes, float fill = 0) {
  return select(Vector<int64_t>{0, 1, 2, 3} < lanes, x, splat(fill));
}

/// Shards and odd widths start anywhere, and a wide access must be aligned.
template <class T>
LAMBENT_INLINE bool is_whole_vector(const T* at, int64_t lanes) {
  return lanes == kLanes && reinterpret_cast<uintptr_t>(at) % sizeof(Vector<T>) == 0;
}

/// At least one lane. The rest are zero.
template <class T>
LAMBENT_INLINE Vector<T> load(const T* from, int64_t lanes) {
  if (is_whole_vector(from, lanes)) return *reinterpret_cast<const Vector<T>*>(from);
  return {from[0], lanes > 1 ? from[1] : T{}, lanes > 2 ? from[2] : T{}, lanes > 3 ? from[3] : T{}};
}

template <class T>
LAMBENT_INLINE void store(T* to, Vector<T> x, int64_t lanes) {
  if (is_whole_vector(to, lanes)) {
    *reinterpret_cast<Vector<T>*>(to) = x;
    return;
  }
  to[0] = x.a;
  if (lanes > 1) to[1] = x.b;
  if (lanes > 2) to[2] = x.c;
  if (lanes > 3) to[3] = x.d;
}

LAMBENT_INLINE Floats from_bf16(Halves x) {
  return by_lane(x, [](uint32_t bits) { return __uint_as_float(bits << 16U); });
}

LAMBENT_INLINE Floats load(Array from, int64_t index, int64_t lanes) {
  if (!from.bf16) return load(static_cast<const float*>(from.data) + index, lanes);
  return from_bf16(load(static_cast<const uint16_t*>(from.data) + index, lanes));
}

/// Returns the value as stored, after rounding.
LAMBENT_INLINE Floats store(Array to, int64_t index, Floats x, int64_t lanes) {
  if (!to.bf16) {
    store(static_cast<float*>(to.data) + index, x, lanes);
    return x;
  }
  const Halves rounded = by_lane(x, [](float lane) { return bf16_bits(lane); });
  store(static_cast<uint16_t*>(to.data) + index, rounded, lanes);
  return from_bf16(rounded);
}

/// A card hides its latency behind other warps instead.
LAMBENT_INLINE void prefetch(Array /*x*/, int64_t /*index*/) {}

LAMBENT_INLINE void add_to(float* to, Floats x, int64_t lanes) {
  store(to, load(to, lanes) + x, lanes);
}

/// Of the vector at `index` of [0, count); none or fewer if it lies past the end.
LAMBENT_INLINE int64_t lanes_at(int64_t index, int64_t count) {
  return count - index < kLanes ? count - index : kLanes;
}

/// body(index, lanes) for this thread's vectors of [0, count), which are the same in every call.
template <class Body>
LAMBENT_INLINE void for_each_vector(int64_t count, Body body) {
  for (int64_t i = threadIdx.x * kLanes; i < count; i += blockDim.x * kLanes)
    body(i, lanes_at(i, count));
}

LAMBENT_INLINE bool leads_team() { return threadIdx.x == 0; }
LAMBENT_INLINE void wait_for_team() { __syncthreads(); }

/// Over all lanes of the team, in a fixed order. Every thread gets the same bits.
template <class Combine>
LAMBENT_INLINE float reduce_lanes(Floats x, Combine combine) {
  __shared__ float of_warps[kWarp];
  float all = combine(combine(x.a, x.b), combine(x.c, x.d));
  for (int bits = 1; bits < kWarp; bits *= 2) all = combine(all, exchange(all, bits));
  wait_for_team();  // the last reduction has been read
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = all;
  wait_for_team();
  all = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) all = combine(all, of_warps[warp]);
  return all;
}

LAMBENT_INLINE float sum_lanes(Floats x) {
  return reduce_lanes(x, [](float a, float b) { return a + b; });
}

LAMBENT_INLINE float max_lanes(Floats x) {
  return reduce_lanes(x, [](float a, float b) { return fmaxf(a, b); });
}

}  // namespace lambent::kernels::cuda
