#pragma once

// Vectors as wide as the instruction set that this file is being compiled for. They are the
// compiler's own vector types, so arithmetic is written with operators and Arm needs no code.
//
// Everything in this folder lives in the namespace LAMBENT_ISA. Inline functions from outside it
// must be ones that always inline, or the linker could keep an AVX-512 copy for all callers.

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>
#include <utility>

#include "lambent/base/arithmetic.h"
#include "lambent/kernels/kernels.h"

#define LAMBENT_INLINE [[gnu::always_inline]] inline
/// The work on one row, as one function.
#define LAMBENT_ROW [[gnu::flatten]] inline

namespace lambent::kernels::LAMBENT_ISA {

#if defined(__AVX512F__)
constexpr int64_t kLanes = 16;
#elif defined(__AVX2__)
constexpr int64_t kLanes = 8;
#else
constexpr int64_t kLanes = 4;
#endif

#ifdef __AVX512BF16__
constexpr bool kBf16Arithmetic = true;
#else
constexpr bool kBf16Arithmetic = false;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

template <class To, class From>
LAMBENT_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

LAMBENT_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
LAMBENT_INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

LAMBENT_INLINE Floats splat(float value) { return value - Floats{}; }

template <size_t... Lane>
constexpr Ints lane_numbers(std::index_sequence<Lane...> /*lanes*/) {
  return Ints{Lane...};
}
constexpr Ints kLaneNumbers = lane_numbers(std::make_index_sequence<kLanes>());

LAMBENT_INLINE Words counting_from(uint32_t first) { return as<Words>(kLaneNumbers) + first; }

template <class Vector>
LAMBENT_INLINE Vector select(Ints condition, Vector a, Vector b) {
  return condition ? a : b;
}

// One thread has a row to itself. On a card a team of them shares it.
LAMBENT_INLINE bool leads_team() { return true; }
LAMBENT_INLINE void wait_for_team() {}

/// The lane count of a whole vector. As a type, it spares the main loop the test for a tail.
struct AllLanes {
  LAMBENT_INLINE constexpr operator int64_t() const { return kLanes; }  // NOLINT(*-explicit-*)
};

/// body(index, lanes) for each vector of [0, count).
template <class Body>
[[gnu::always_inline, gnu::flatten]] inline void for_each_vector(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) body(index, AllLanes{});
  if (index < count) body(index, count - index);
}

/// The first `bytes` of a vector; the rest are zero.
template <class Vector>
LAMBENT_INLINE Vector load_bytes(const void* from, int64_t bytes = sizeof(Vector)) {
  Vector vector{};
  if (bytes == sizeof(Vector)) {
    std::memcpy(&vector, from, sizeof(Vector));
  } else {
#ifdef __AVX512F__
    const __m512i loaded = _mm512_maskz_loadu_epi8((uint64_t{1} << bytes) - 1, from);
    std::memcpy(&vector, &loaded, sizeof(Vector));
#else
    std::memcpy(&vector, from, bytes);
#endif
  }
  return vector;
}

template <class Vector>
LAMBENT_INLINE void store_bytes(void* to, Vector vector, int64_t bytes = sizeof(Vector)) {
#ifdef __AVX512F__
  if (bytes != sizeof(Vector)) {
    __m512i wide{};
    std::memcpy(&wide, &vector, sizeof(Vector));
    return _mm512_mask_storeu_epi8(to, (uint64_t{1} << bytes) - 1, wide);
  }
#endif
  std::memcpy(to, &vector, bytes);
}

LAMBENT_INLINE Words widen(Halves halves) {
#if defined(__AVX512F__)  // GCC would split the generic form in two
  return as<Words>(_mm512_maskz_cvtepu16_epi32(0xFFFF, as<__m256i>(halves)));
#elif defined(__AVX2__)
  return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(halves)));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

LAMBENT_INLINE Floats from_bf16(Halves halves) { return as<Floats>(widen(halves) << 16U); }

/// To nearest, ties to even.
LAMBENT_INLINE Halves to_bf16(Floats x) {
#ifdef __AVX512BF16__
  return as<Halves>(_mm512_cvtneps_pbh(x));
#else
  const auto bits = as<Words>(x);
  const Words rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
  const Ints is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return __builtin_convertvector(is_nan ? Words{} + 0x7FC0U : rounded, Halves);
#endif
}

LAMBENT_INLINE Floats load(const float* from, int64_t lanes = kLanes) {
  return load_bytes<Floats>(from, 4 * lanes);
}

LAMBENT_INLINE void store(float* to, Floats x, int64_t lanes = kLanes) {
  store_bytes(to, x, 4 * lanes);
}

// The type is tested at run time: the branch is always predicted, and these loops wait on memory.
LAMBENT_INLINE Floats load(Array from, int64_t index, int64_t lanes) {
  if (!from.bf16) return load(static_cast<const float*>(from.data) + index, lanes);
  return from_bf16(load_bytes<Halves>(static_cast<const uint16_t*>(from.data) + index, 2 * lanes));
}

/// Returns the value as stored, after rounding.
LAMBENT_INLINE Floats store(Array to, int64_t index, Floats x, int64_t lanes) {
  if (!to.bf16) {
    store(static_cast<float*>(to.data) + index, x, lanes);
    return x;
  }
  const Halves rounded = to_bf16(x);
  store_bytes(static_cast<uint16_t*>(to.data) + index, rounded, 2 * lanes);
  return from_bf16(rounded);
}

/// A hint, which may point outside the array.
LAMBENT_INLINE void prefetch(Array x, int64_t index) {
  __builtin_prefetch(static_cast<const char*>(x.data) + index * (x.bf16 ? 2 : 4));
}

LAMBENT_INLINE void add_to(float* to, Floats x, int64_t lanes) {
  store(to, load(to, lanes) + x, lanes);
}

/// x, with `fill` in the lanes past the first `lanes`.
LAMBENT_INLINE Floats first_lanes(Floats x, int64_t lanes, float fill = 0) {
  if (lanes == kLanes) return x;
  return kLaneNumbers < static_cast<int32_t>(lanes) ? x : splat(fill);
}

/// Gives b when either is NaN.
LAMBENT_INLINE Floats max(Floats a, Floats b) {
#ifdef __AVX512F__
  return _mm512_maskz_max_ps(0xFFFF, a, b);
#else
  return a > b ? a : b;
#endif
}

LAMBENT_INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

/// a0 b0 a1 b1 ..., starting from lane `First` of each.
template <size_t First, class Vector, size_t... Lane>
LAMBENT_INLINE Vector zip(Vector a, Vector b, std::index_sequence<Lane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Ints{(First + Lane / 2 + Lane % 2 * kLanes)...});
#endif
}

template <class Vector>
LAMBENT_INLINE Vector zip_low(Vector a, Vector b) {
  return zip<0>(a, b, std::make_index_sequence<kLanes>());
}

template <class Vector>
LAMBENT_INLINE Vector zip_high(Vector a, Vector b) {
  return zip<kLanes / 2>(a, b, std::make_index_sequence<kLanes>());
}

LAMBENT_INLINE Floats swap_neighbours(Floats x) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Floats))));
  return as<Floats>(as<Pairs>(x) << 32U | as<Pairs>(x) >> 32U);
}

template <class Combine>
LAMBENT_INLINE float reduce_lanes(Floats x, Combine combine) {
#pragma GCC unroll 4
  for (int64_t span = 1; span < kLanes; span *= 2) x = combine(zip_low(x, x), zip_high(x, x));
  return x[0];
}

LAMBENT_INLINE float sum_lanes(Floats x) {
  return reduce_lanes(x, [](Floats a, Floats b) { return a + b; });
}

LAMBENT_INLINE float max_lanes(Floats x) {
  return reduce_lanes(x, [](Floats a, Floats b) { return max(a, b); });
}

template <class Vector>
LAMBENT_INLINE void transpose(Vector (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int64_t span = 1; span < kLanes; span *= 2) {
    Vector zipped[kLanes];
#pragma GCC unroll 8
    for (int64_t row = 0; row < kLanes / 2; ++row) {
      zipped[2 * row] = zip_low(rows[row], rows[row + kLanes / 2]);
      zipped[2 * row + 1] = zip_high(rows[row], rows[row + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int64_t row = 0; row < kLanes; ++row) rows[row] = zipped[row];
  }
}

/// Lane i is the sum of the lanes of rows[i]. It overwrites the rows.
LAMBENT_INLINE Floats sums_of_each(Floats (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int64_t row = 0; row < half; ++row)
      rows[row] = zip_low(rows[row], rows[row + half]) + zip_high(rows[row], rows[row + half]);
  }
  return rows[0];
}

}  // namespace lambent::kernels::LAMBENT_ISA
