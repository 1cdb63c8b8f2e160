#pragma once

// cpu/simd.h for a card: memory, and the team that shares a row, which is a block.

#include <cmath>
#include <functional>
#include <numbers>

#include "lambent/kernels/cuda/lanes.h"
#include "lambent/kernels/kernels.h"

namespace lambent::kernels::cuda {

constexpr int kWarp = 32;
constexpr int kWidestAccess = 16;  // bytes
constexpr float kLog2E = std::numbers::log2e_v<float>;
constexpr float kInfinity = INFINITY;

/// The lane count of a vector that is known to be whole and aligned, so no access tests for it.
struct AllLanes {
  constexpr operator int() const { return kLanes; }  // NOLINT(*-explicit-*)
};

/// A count of elements that are all in such vectors.
struct Aligned {
  int64_t count;

  constexpr explicit operator unsigned() const { return static_cast<unsigned>(count); }
};

constexpr bool is_aligned(int64_t count) { return count % kLanes == 0; }
__host__ LAMBENT_INLINE bool is_aligned(const void* at) {
  return reinterpret_cast<uintptr_t>(at) % kWidestAccess == 0;
}
__host__ LAMBENT_INLINE bool is_aligned(Array x) { return is_aligned(x.data); }
__host__ LAMBENT_INLINE bool are_aligned(const auto&... all) { return (is_aligned(all) && ...); }

struct alignas(kWidestAccess) Singles {
  float values[kLanes];
};
struct alignas(kWidestAccess) HalfPairs {
  uint32_t values[kLanes / 2];
};

LAMBENT_INLINE Floats from_bf16(HalfPairs x) {
  return from_lanes([&](int i) {
    return __uint_as_float(i % 2 == 0 ? x.values[i / 2] << 16U : x.values[i / 2] & 0xFFFF0000U);
  });
}

LAMBENT_INLINE HalfPairs to_bf16(Floats x) {
  HalfPairs pairs;
  LAMBENT_UNROLL
  for (int i = 0; i < kLanes; i += 2) pairs.values[i / 2] = bf16_pair(x[i], x[i + 1]);
  return pairs;
}

LAMBENT_INLINE Floats load(const float* from, AllLanes /*lanes*/) {
  const Singles x = *reinterpret_cast<const Singles*>(from);
  return from_lanes([&](int i) { return x.values[i]; });
}

LAMBENT_INLINE Floats load(const uint16_t* from, AllLanes /*lanes*/) {
  return from_bf16(*reinterpret_cast<const HalfPairs*>(from));
}

LAMBENT_INLINE void store(float* to, Floats x, AllLanes /*lanes*/) {
  Singles packet;
  LAMBENT_UNROLL
  for (int i = 0; i < kLanes; ++i) packet.values[i] = x[i];
  *reinterpret_cast<Singles*>(to) = packet;
}

LAMBENT_INLINE void store(uint16_t* to, Floats x, AllLanes /*lanes*/) {
  *reinterpret_cast<HalfPairs*>(to) = to_bf16(x);
}

LAMBENT_INLINE float read(const float* from) { return *from; }
LAMBENT_INLINE float read(const uint16_t* from) { return __uint_as_float(uint32_t{*from} << 16U); }
LAMBENT_INLINE void write(float* to, float x) { *to = x; }
LAMBENT_INLINE void write(uint16_t* to, float x) { *to = bf16_pair(x, 0); }

/// From anywhere, as shards and odd widths need. The other lanes are zero.
template <class T>
LAMBENT_INLINE Floats load(const T* from, int lanes) {
  if (lanes == kLanes && is_aligned(from)) return load(from, AllLanes{});
  return from_lanes([&](int i) { return i < lanes ? read(from + i) : 0; });
}

template <class T>
LAMBENT_INLINE void store(T* to, Floats x, int lanes) {
  if (lanes == kLanes && is_aligned(to)) return store(to, x, AllLanes{});
  LAMBENT_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < lanes) write(to + i, x[i]);
  }
}

LAMBENT_INLINE Floats load(Array from, int64_t index, auto lanes) {
  return from.bf16 ? load(static_cast<const uint16_t*>(from.data) + index, lanes)
                   : load(static_cast<const float*>(from.data) + index, lanes);
}

/// Returns the value as stored, after rounding.
LAMBENT_INLINE Floats store(Array to, int64_t index, Floats x, auto lanes) {
  if (!to.bf16) {
    store(static_cast<float*>(to.data) + index, x, lanes);
    return x;
  }
  store(static_cast<uint16_t*>(to.data) + index, x, lanes);
  return from_bf16(to_bf16(x));
}

/// The formulas' hints are for a core that goes on to the next row. Here another block has it.
LAMBENT_INLINE void prefetch(Array /*x*/, int64_t /*index*/) {}

/// Starts loads that would otherwise wait for one another, behind the tests of their types.
LAMBENT_INLINE void fetch_ahead(int64_t index, auto... arrays) {
  ((arrays ? bring_to_cache((arrays + index).data) : void()), ...);
}

LAMBENT_INLINE void add_to(float* to, Floats x, auto lanes) {
  store(to, load(to, lanes) + x, lanes);
}

/// Of the vector at `index` of [0, count); none or fewer if it lies past the end.
LAMBENT_INLINE int lanes_at(int64_t index, int64_t count) {
  return count - index < kLanes ? static_cast<int>(count - index) : kLanes;
}
LAMBENT_INLINE AllLanes lanes_at(int64_t /*index*/, Aligned /*count*/) { return {}; }

/// body(index, lanes) for this thread's vectors of [0, count), which are the same in every call.
template <class Body>
LAMBENT_INLINE void for_each_vector(auto count, Body body) {
  LAMBENT_KEEP_ROLLED
  for (unsigned i = threadIdx.x * kLanes; i < static_cast<unsigned>(count);
       i += blockDim.x * kLanes)
    body(i, lanes_at(i, count));
}

LAMBENT_INLINE bool leads_team() { return threadIdx.x == 0; }
LAMBENT_INLINE void wait_for_team() { __syncthreads(); }

/// Over all threads of the team, in a fixed order. Every thread gets the same bits.
template <class Combine>
LAMBENT_INLINE float reduce_team(float x, float neutral, Combine combine) {
  __shared__ float of_warps[kWarp];
  const auto over_warp = [&](float all) {
    LAMBENT_UNROLL
    for (int bits = 1; bits < kWarp; bits *= 2) all = combine(all, exchange(all, bits));
    return all;
  };
  x = over_warp(x);
  if (blockDim.x == kWarp) return x;
  const unsigned place = threadIdx.x % kWarp;
  wait_for_team();  // the last reduction has been read
  if (place == 0) of_warps[threadIdx.x / kWarp] = x;
  wait_for_team();
  return over_warp(place < blockDim.x / kWarp ? of_warps[place] : neutral);
}

LAMBENT_INLINE float sum_team(float x) { return reduce_team(x, 0, std::plus<>()); }
LAMBENT_INLINE float max_team(float x) {
  return reduce_team(x, -kInfinity, [](float a, float b) { return fmaxf(a, b); });
}

/// Over all lanes of the team.
LAMBENT_INLINE float sum_lanes(Floats x) { return sum_team(fold(x, std::plus<>())); }

}  // namespace lambent::kernels::cuda
