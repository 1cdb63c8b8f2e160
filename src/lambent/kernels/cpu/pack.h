#pragma once

// Lays operands out for multiply_tile(). It takes words: the left operand as [m, depth] and the
// right one as [depth, n]. A word is two bf16 when `Pairs`, and otherwise one fp32, so a chip
// without bf16 arithmetic widens its operands here and shares all other code.

#include "lambent/kernels/cpu/simd.h"

namespace lambent::kernels::LAMBENT_ISA {

template <bool Pairs>
constexpr int64_t words_for(int64_t elements) {
  return Pairs ? ceil_div(elements, 2) : elements;
}

/// Calls body.operator()<Pairs>() with the best form for these values.
template <class Body>
void with_operand_form(Array values, const Body& body) {
  if constexpr (kBf16Arithmetic) {
    if (values.bf16) return body.template operator()<true>();
  }
  body.template operator()<false>();
}

/// A matrix in memory order, to be read as words. The product sums over its rows if `SumsRows`,
/// and otherwise over its columns. Outside its bounds it reads as zero.
template <bool Pairs, bool SumsRows>
struct Source {
  Array values;
  int64_t stride, rows, columns;

  int64_t word_rows() const { return SumsRows ? words_for<Pairs>(rows) : rows; }
  int64_t word_columns() const { return SumsRows ? columns : words_for<Pairs>(columns); }

  /// Whether `count` vectors, from this one down, lie wholly inside.
  LAMBENT_INLINE bool covers(int64_t row, int64_t column, int64_t count) const {
    return (row + count) * (Pairs && SumsRows ? 2 : 1) <= rows &&
           (column + kLanes) * (Pairs && !SumsRows ? 2 : 1) <= columns;
  }

  template <bool Inside>
  LAMBENT_INLINE Words read(int64_t row, int64_t column) const {
    const auto* halves = static_cast<const uint16_t*>(values.data);
    const auto present = [&](int64_t at_row, int64_t at_column, int64_t wanted) {
      if (Inside) return wanted;
      return at_row < rows ? smaller(wanted, columns - at_column) : 0;
    };
    // A chip's own prefetcher does not follow short reads from many rows.
    if constexpr (Inside) {
      constexpr int64_t kRows = Pairs && SumsRows ? 2 : 1, kColumns = Pairs && !SumsRows ? 2 : 1;
      for (int64_t i = 0; i < kRows; ++i)
        prefetch(values, ((row + kLanes) * kRows + i) * stride + column * kColumns);
    }
    if constexpr (!Pairs) {
      return as<Words>(load(values, row * stride + column, present(row, column, kLanes)));
    } else if constexpr (SumsRows) {
      const auto line = [&](int64_t at) {
        return widen(
            load_bytes<Halves>(halves + at * stride + column, 2 * present(at, column, kLanes)));
      };
      return line(2 * row) | (line(2 * row + 1) << 16U);
    } else {
      return load_bytes<Words>(halves + row * stride + 2 * column,
                               2 * present(row, 2 * column, 2 * kLanes));
    }
  }
};

// Both writers fill each row of `out` up to a whole vector, with zeros.

template <class From>
[[gnu::flatten]] void copy_words(const From from, uint32_t* out, int64_t out_stride) {
  for (int64_t row = 0; row < from.word_rows(); ++row) {
    uint32_t* line = out + row * out_stride;
    int64_t column = 0;
    for (; from.covers(row, column, 1); column += kLanes) {
      store_bytes(line + column, from.template read<true>(row, column));
    }
    for (; column < from.word_columns(); column += kLanes) {
      store_bytes(line + column, from.template read<false>(row, column));
    }
  }
}

template <class From>
[[gnu::flatten]] void transpose_words(const From from, uint32_t* out, int64_t out_stride) {
  for (int64_t row = 0; row < from.word_rows(); row += kLanes) {
    for (int64_t column = 0; column < from.word_columns(); column += kLanes) {
      uint32_t* corner = out + column * out_stride + row;
      Words block[kLanes];
      if (from.covers(row, column, kLanes)) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) block[i] = from.template read<true>(row + i, column);
        transpose(block);
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) store_bytes(corner + i * out_stride, block[i]);
      } else {
        Words edge[kLanes];
        for (int64_t i = 0; i < kLanes; ++i) edge[i] = from.template read<false>(row + i, column);
        transpose(edge);
        const int64_t lines = smaller(kLanes, from.word_columns() - column);
        for (int64_t i = 0; i < lines; ++i) store_bytes(corner + i * out_stride, edge[i]);
      }
    }
  }
}

LAMBENT_INLINE Matrix transposed(Matrix x) { return {x.values, x.stride, !x.transposed}; }

/// The part of x from (row, column) on.
LAMBENT_INLINE Matrix from_corner(Matrix x, int64_t row, int64_t column) {
  const int64_t offset = x.transposed ? column * x.stride + row : row * x.stride + column;
  return {x.values + offset, x.stride, x.transposed};
}

template <bool Pairs>
void pack_left(Matrix a, int64_t m, int64_t k, uint32_t* out, int64_t out_stride) {
  if (a.transposed) {
    transpose_words(Source<Pairs, true>{a.values, a.stride, k, m}, out, out_stride);
  } else {
    copy_words(Source<Pairs, false>{a.values, a.stride, m, k}, out, out_stride);
  }
}

template <bool Pairs>
void pack_right(Matrix b, int64_t k, int64_t n, uint32_t* out, int64_t out_stride) {
  if (b.transposed) {
    transpose_words(Source<Pairs, false>{b.values, b.stride, n, k}, out, out_stride);
  } else {
    copy_words(Source<Pairs, true>{b.values, b.stride, k, n}, out, out_stride);
  }
}

/// Hands out parts of a thread's scratch. With no memory it only measures.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    T* part = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), 64);
    return part;
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  int64_t bytes_ = 0;
};

}  // namespace lambent::kernels::LAMBENT_ISA
