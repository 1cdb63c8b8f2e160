#pragma once

// What the forward and backward passes of attention share.
//
// Scores are held transposed, [keys, queries], so that a vector spans queries. The softmax then
// needs no sum across lanes, and two rows of probabilities interleave straight into the right
// operand of the next product.

#include "lambent/base/random.h"
#include "lambent/kernels/cpu/pack.h"
#include "lambent/kernels/cpu/powers.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels::LAMBENT_ISA {

constexpr int64_t kKeyBlock = 128;
constexpr int64_t kStrips = kQueryBlock / kLanes;  // vectors in a row of scores

/// Beyond any score. Unlike infinity, it gives 0 and not NaN for a query that sees no key.
constexpr float kFar = 1e30F;

/// One head from `token` on, as [tokens, width].
LAMBENT_INLINE Matrix head_matrix(const Heads& x, int64_t batch, int64_t head, int64_t token) {
  return {x.values + (batch * x.batch_stride + head * x.head_stride + token * x.token_stride),
          x.token_stride};
}

LAMBENT_INLINE int64_t most_keys(const Attention& args) {
  int64_t most = 0;
  for (int64_t i = 0; i < args.task_count; ++i) most = larger(most, args.tasks[i].document.keys);
  return round_up(most, kKeyBlock);
}

/// Up to kQueryBlock queries of one head.
class QueryBlock {
 public:
  QueryBlock(const Attention& args, const Document& document, int64_t head, int64_t offset)
      : args_(args),
        document_(document),
        head_(head),
        token_(document.first_query + offset),
        count_(smaller(kQueryBlock, document.queries - offset)),
        position_(offset + document.position) {
    if (args.dropout.token_keys == nullptr) return;
    const uint32_t* keys = args.dropout.token_keys + document.batch * args.length + token_;
    for_each_vector(count_, [&](int64_t i, auto lanes) {
      dropout_rows_[i / kLanes] = dropout_row(load_bytes<Words>(keys + i, 4 * lanes),
                                              args.dropout.site, args.first_head + head);
    });
  }

  int64_t count() const { return count_; }
  int64_t strips() const { return ceil_div(count_, kLanes); }
  int64_t padded() const { return strips() * kLanes; }
  Matrix in(const Heads& x) const { return head_matrix(x, document_.batch, head_, token_); }
  /// Where the block starts in a [batch, heads, length] array.
  int64_t index() const { return (document_.batch * args_.heads + head_) * args_.length + token_; }
  int64_t key_position() const { return document_.key_position; }
  Words dropout_rows(int64_t strip) const { return dropout_rows_[strip]; }

  /// Zeroes as much of sums[width, queries] as this block uses.
  void clear(float* sums) const {
    for (int64_t strip = 0; strip < strips(); ++strip) {
      for (int64_t row = 0; row < args_.width; ++row)
        store(sums + row * kQueryBlock + strip * kLanes, Floats{});
    }
  }

  Range keys_in_sight() const {
    return {larger(0, position_ - args_.window + 1),
            smaller(document_.keys, position_ + count_ + reach())};
  }

  /// body(first, count) for each block of those. Counts are whole vectors, which bounds the number
  /// of tile shapes.
  template <class Body>
  void for_each_key_block(const Body& body) const {
    const auto [begin, end] = keys_in_sight();
    for (int64_t first = begin / kKeyBlock * kKeyBlock; first < end; first += kKeyBlock) {
      body(first, round_up(smaller(kKeyBlock, end - first), kLanes));
    }
  }

  /// Sets the scores of keys that are out of sight to minus infinity.
  void mask(float* scores, int64_t first_key, int64_t keys) const {
    const auto behind = static_cast<int32_t>(args_.window - 1);
    const auto ahead = static_cast<int32_t>(reach());
    const auto mask_row = [&](int64_t key) {
      const int64_t far = key < document_.keys ? key - position_ : INT32_MAX;
      for (int64_t i = 0; i < padded(); i += kLanes) {
        const Ints distance = static_cast<int32_t>(far - i) - kLaneNumbers;
        float* at = scores + (key - first_key) * kQueryBlock + i;
        store(at, ((distance <= ahead) & (distance >= -behind)) ? load(at) : splat(-kInfinity));
      }
    };
    const int64_t end = first_key + keys;
    const int64_t all_see_from = smaller(end, position_ + count_ - args_.window);
    const int64_t all_see_until = smaller(document_.keys, position_ + reach() + 1);
    int64_t key = first_key;
    for (; key < all_see_from; ++key) mask_row(key);
    for (key = larger(key, all_see_until); key < end; ++key) mask_row(key);
  }

 private:
  int64_t reach() const { return args_.causal ? 0 : args_.window - 1; }

  Words dropout_rows_[kStrips] = {};
  const Attention& args_;
  const Document& document_;
  int64_t head_, token_, count_;
  int64_t position_;  // of the first query, among the keys
};

template <class Body>
void for_each_query_block(const Attention& args, const AttentionTask& task, const Body& body) {
  const int64_t group = args.heads / args.key_heads;
  const int64_t blocks = ceil_div(task.document.queries, kQueryBlock);
  for (int64_t item = task.part; item < blocks * group; item += task.parts) {
    body(QueryBlock(args, task.document, task.key_head * group + item % group,
                    item / group * kQueryBlock));
  }
}

/// A document's keys or values as the left operand [keys, width], zero past their end.
template <bool Pairs>
class KeysByRow {
 public:
  KeysByRow(Carver& carver, int64_t capacity, int64_t width)
      : width_(width),
        stride_(round_up(words_for<Pairs>(width), kLanes)),
        words_(carver.take<uint32_t>(capacity * stride_)) {}

  void pack(Matrix keys, int64_t count) const {
    pack_left<Pairs>(keys, count, width_, words_, stride_);
    std::memset(words_ + count * stride_, 0, (round_up(count, kLanes) - count) * stride_ * 4);
  }

  /// out[keys, queries] = these keys, times right[width, queries].
  void multiply(int64_t first, int64_t keys, const uint32_t* right, int64_t queries,
                float* out) const {
    multiply_tile({keys, queries, words_for<Pairs>(width_), words_ + first * stride_, stride_,
                   right, kQueryBlock, out, kQueryBlock},
                  Pairs);
  }

 private:
  int64_t width_, stride_;
  uint32_t* words_;
};

/// The same as the left operand [width, keys], one block of keys after another.
template <bool Pairs>
class KeysByColumn {
 public:
  KeysByColumn(Carver& carver, int64_t capacity, int64_t width)
      : width_(width), words_(carver.take<uint32_t>(words_for<Pairs>(capacity) * width)) {}

  void pack(Matrix keys, int64_t count) const {
    for (int64_t first = 0; first < count; first += kKeyBlock) {
      pack_left<Pairs>(transposed(from_corner(keys, first, 0)), width_,
                       smaller(kKeyBlock, count - first), block(first), kStride);
    }
  }

  /// sums[width, queries] += these keys, times right[keys, queries].
  void accumulate(int64_t first, int64_t keys, const uint32_t* right, int64_t queries,
                  float* sums) const {
    multiply_tile({width_, queries, words_for<Pairs>(keys), block(first), kStride, right,
                   kQueryBlock, sums, kQueryBlock, true},
                  Pairs);
  }

 private:
  static constexpr int64_t kStride = words_for<Pairs>(kKeyBlock);

  uint32_t* block(int64_t first) const { return words_ + words_for<Pairs>(first) * width_; }

  int64_t width_;
  uint32_t* words_;
};

/// The bf16 of two vectors, as the halves of one.
LAMBENT_INLINE Words to_bf16(Floats low, Floats high) {
#ifdef __AVX512BF16__
  return as<Words>(_mm512_cvtne2ps_pbh(high, low));
#else
  const Halves both[] = {to_bf16(low), to_bf16(high)};
  return load_bytes<Words>(both);
#endif
}

/// Stores rows `key` and `key + 1` of one strip of a right operand [keys, queries].
template <bool Pairs>
LAMBENT_INLINE void store_right(uint32_t* strip, int64_t key, Floats even, Floats odd) {
  if constexpr (Pairs) {
#ifdef __AVX512BF16__
    const auto interleave = as<Words>(kLaneNumbers * 0x10001 + (16 << 16));
    store_bytes(strip + key / 2 * kQueryBlock,
                _mm512_permutexvar_epi16(as<__m512i>(interleave), as<__m512i>(to_bf16(even, odd))));
#endif
  } else {
    store_bytes(strip + key * kQueryBlock, even);
    store_bytes(strip + (key + 1) * kQueryBlock, odd);
  }
}

/// Which queries keep two neighbouring keys.
struct Kept {
  Ints even, odd;
};

/// `key` is the first one's position in its document.
LAMBENT_INLINE Kept kept_keys(Words rows, int64_t key, uint32_t threshold) {
  const Words draws = dropout_pair(rows, static_cast<uint32_t>(key >> 1));
  const uint32_t least = threshold << 16U;
  if ((key & 1) == 0) return {(draws << 16U) >= least, draws >= least};
  return {draws >= least,
          (dropout_pair(rows, static_cast<uint32_t>(key >> 1) + 1) << 16U) >= least};
}

/// Writes sums[width, queries], times each query's factor, as out[queries, width]. With `kept`, it
/// adds each query's old row, times that.
[[gnu::flatten]] inline void write_transposed(const float* sums, const Floats* factors,
                                              const Floats* kept, int64_t width, int64_t queries,
                                              Matrix out) {
  for (int64_t query = 0; query < queries; query += kLanes) {
    for_each_vector(width, [&](int64_t feature, auto lanes) {
      Floats block[kLanes];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        block[i] = i < lanes ? load(sums + (feature + i) * kQueryBlock + query) : Floats{};
        block[i] *= factors[query / kLanes];
      }
      transpose(block);
      for (int64_t i = 0; i < smaller(kLanes, queries - query); ++i) {
        const int64_t at = (query + i) * out.stride + feature;
        if (kept != nullptr) block[i] += load(out.values, at, lanes) * kept[query / kLanes][i];
        store(out.values, at, block[i], lanes);
      }
    });
  }
}

/// Calls body.operator()<Pairs, Drops>().
template <class Body>
void with_attention_form(const Attention& args, const Body& body) {
  with_operand_form(args.q.values, [&]<bool Pairs>() {
    if (args.dropout.token_keys != nullptr) {
      body.template operator()<Pairs, true>();
    } else {
      body.template operator()<Pairs, false>();
    }
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
