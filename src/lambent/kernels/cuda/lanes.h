#pragma once

// A thread's short vector, with the operators that GCC gives the CPU's.

#include <utility>

#include "lambent/kernels/cuda/platform.h"

#define LAMBENT_INLINE __device__ __forceinline__
#define LAMBENT_ROW LAMBENT_INLINE

namespace lambent::kernels::cuda {

/// As many as the widest load brings in bf16.
constexpr int kLanes = 8;

template <class T>
struct Vector;

/// {f(0), f(1), ...}
template <class Function>
constexpr auto from_lanes(Function f) {
  Vector<decltype(f(0))> x;
  [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    ((x.lanes[Lane] = f(Lane)), ...);
  }(std::make_integer_sequence<int, kLanes>());
  return x;
}

template <class T>
struct Vector {
  T lanes[kLanes]{};

  Vector() = default;
  constexpr Vector(T all)  // NOLINT(*-explicit-*)
      : Vector(from_lanes([=](int) { return all; })) {}

  constexpr T operator[](int i) const { return lanes[i]; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LAMBENT_BY_LANE(Result, op)                                   \
  friend constexpr Vector<Result> operator op(Vector x, Vector y) {   \
    return from_lanes([&](int i) -> Result { return x[i] op y[i]; }); \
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

  constexpr Vector operator-() const {
    return from_lanes([&](int i) { return -lanes[i]; });
  }
  constexpr Vector& operator+=(Vector y) { return *this = *this + y; }
  constexpr Vector& operator*=(Vector y) { return *this = *this * y; }
};

using Floats = Vector<float>;
using Words = Vector<uint32_t>;

template <class T>
LAMBENT_INLINE Vector<T> select(Vector<bool> condition, Vector<T> x, Vector<T> y) {
  return from_lanes([&](int i) { return condition[i] ? x[i] : y[i]; });
}

LAMBENT_INLINE Floats splat(float value) { return value; }
LAMBENT_INLINE Words counting_from(uint32_t first) {
  return from_lanes([=](uint32_t i) { return first + i; });
}
LAMBENT_INLINE Floats zip_low(Floats x, Floats y) {
  return from_lanes([&](int i) { return i % 2 == 0 ? x[i / 2] : y[i / 2]; });
}
LAMBENT_INLINE Floats swap_neighbours(Floats x) {
  return from_lanes([&](int i) { return x[i ^ 1]; });
}

/// Gives y when either is NaN.
LAMBENT_INLINE Floats max(Floats x, Floats y) { return select(x > y, x, y); }
LAMBENT_INLINE Floats sqrt(Floats x) {
  return from_lanes([&](int i) { return sqrtf(x[i]); });
}
LAMBENT_INLINE Floats exp2(Floats x) {
  return from_lanes([&](int i) { return power_of_two(x[i]); });
}

/// x, with `fill` in the lanes past the first `lanes`.
LAMBENT_INLINE Floats first_lanes(Floats x, int lanes, float fill = 0) {
  return from_lanes([&](int i) { return i < lanes ? x[i] : fill; });
}

template <class Combine>
LAMBENT_INLINE float fold(Floats x, Combine combine) {
  float all = x[0];
  LAMBENT_UNROLL
  for (int i = 1; i < kLanes; ++i) all = combine(all, x[i]);
  return all;
}

}  // namespace lambent::kernels::cuda
