#include "lambent/base/pool.h"
#include "lambent/kernels/cpu/attention_tiles.h"
#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

/// A task's fp32 sums for the gradients of its keys and of its values, each [keys, width].
class KeySums {
 public:
  KeySums(float* memory, int64_t keys, int64_t width)
      : memory_(memory), stride_(round_up(width, kLanes)), half_(size(keys, width) / 2) {}

  static int64_t size(int64_t keys, int64_t width) {
    return 2 * round_up(keys, kLanes) * round_up(width, kLanes);
  }

  void clear() const { std::memset(memory_, 0, 2 * half_ * 4); }
  float* key(int64_t index) const { return memory_ + index * stride_; }
  float* value(int64_t index) const { return key(index) + half_; }

  /// Adds the sums of all the task's parts, which lie one after another, and writes them out.
  void write(const Attention& args, const AttentionGradients& gradients, const AttentionTask& task,
             Range keys) const {
    const auto write_one = [&](const float* sums, const Heads& to, float factor) {
      const Matrix out =
          head_matrix(to, task.document.batch, task.key_head, task.document.first_key);
      for (int64_t row = keys.begin; row < keys.end; ++row) {
        for_each_vector(args.width, [&](int64_t i, auto lanes) {
          Floats sum{};
          for (int64_t part = 0; part < task.parts; ++part) {
            sum += load(sums + part * 2 * half_ + row * stride_ + i);
          }
          sum *= factor;
          if (args.accumulate) sum += load(out.values, row * out.stride + i, lanes);
          store(out.values, row * out.stride + i, sum, lanes);
        });
      }
    };
    write_one(key(0), gradients.k, args.scale);
    write_one(value(0), gradients.v, args.dropout.scale);
  }

 private:
  float* memory_;
  int64_t stride_, half_;
};

/// A block of queries, or of their output's gradient, as a right operand both ways round.
template <bool Pairs>
class QueryOperands {
 public:
  QueryOperands(Carver& carver, int64_t width)
      : width_(width),
        stride_(round_up(width, kLanes)),
        by_column_(carver.take<uint32_t>(words_for<Pairs>(width) * kQueryBlock)),
        by_row_(carver.take<uint32_t>(kDepth * stride_)) {}

  void pack(Matrix x, int64_t count) const {
    if (count < kQueryBlock)
      std::memset(by_row_, 0, words_for<Pairs>(round_up(count, kLanes)) * stride_ * 4);
    pack_right<Pairs>(x, count, width_, by_row_, stride_);
    pack_right<Pairs>(transposed(x), width_, count, by_column_, kQueryBlock);
  }

  const uint32_t* by_column() const { return by_column_; }

  /// sums[keys, width] += left[keys, queries], times these queries.
  void accumulate(const uint32_t* left, int64_t keys, int64_t queries, float* sums) const {
    multiply_tile({keys, stride_, words_for<Pairs>(queries), left, kDepth, by_row_, stride_, sums,
                   stride_, true},
                  Pairs);
  }

  static constexpr int64_t kDepth = words_for<Pairs>(kQueryBlock);

 private:
  int64_t width_, stride_;
  uint32_t* by_column_;  // [width, queries]
  uint32_t* by_row_;     // [queries, width]
};

/// Stores rows `key` and `key + 1` of one strip of a left operand [keys, queries].
template <bool Pairs>
LAMBENT_INLINE void store_left(uint32_t* strip, int64_t key, Floats even, Floats odd) {
  constexpr int64_t kStride = QueryOperands<Pairs>::kDepth;
  if constexpr (Pairs) {
    const Words both = to_bf16(even, odd);
    std::memcpy(strip + key * kStride, &both, sizeof(Halves));
    std::memcpy(strip + (key + 1) * kStride, reinterpret_cast<const char*>(&both) + sizeof(Halves),
                sizeof(Halves));
  } else {
    store_bytes(strip + key * kStride, even);
    store_bytes(strip + (key + 1) * kStride, odd);
  }
}

/// With p = exp(scale q k - log_sum_exp) and slope = p (d_out v - delta), where delta = d_out out:
///   dv = p d_out      dk = scale slope q      dq = scale slope k
template <bool Pairs, bool Drops>
class Backward {
 public:
  Backward(const Attention& args, const AttentionGradients& gradients, int64_t capacity,
           Carver& carver)
      : args_(args),
        gradients_(gradients),
        keys_(carver, capacity, args.width),
        values_(carver, capacity, args.width),
        keys_by_column_(carver, capacity, args.width),
        queries_(carver, args.width),
        out_gradient_(carver, args.width),
        scores_(carver.take<float>(kKeyBlock * kQueryBlock)),
        weight_gradient_(carver.take<float>(kKeyBlock * kQueryBlock)),
        query_sums_(carver.take<float>(args.width * kQueryBlock)),
        weights_(carver.take<uint32_t>(kOperandWords)),
        slopes_left_(carver.take<uint32_t>(kOperandWords)),
        slopes_right_(Pairs ? carver.take<uint32_t>(kOperandWords) : slopes_left_),
        own_sums_(carver.take<float>(KeySums::size(capacity, args.width))) {}

  /// A task that is one of several parts leaves its key sums in `shared`.
  void run(const AttentionTask& task, float* shared) {
    const Document& document = task.document;
    const auto head = [&](const Heads& x) {
      return head_matrix(x, document.batch, task.key_head, document.first_key);
    };
    keys_.pack(head(args_.k), document.keys);
    keys_by_column_.pack(head(args_.k), document.keys);
    values_.pack(head(args_.v), document.keys);
    const KeySums sums(task.parts > 1 ? shared : own_sums_, document.keys, args_.width);
    sums.clear();
    for_each_query_block(args_, task, [&](const QueryBlock& block) { attend(block, sums); });
    if (task.parts == 1) sums.write(args_, gradients_, task, {0, document.keys});
  }

 private:
  static constexpr int64_t kOperandWords = words_for<Pairs>(kKeyBlock) * kQueryBlock;

  void attend(const QueryBlock& block, const KeySums& sums) {
    queries_.pack(block.in(args_.q), block.count());
    out_gradient_.pack(block.in(gradients_.out), block.count());
    load_statistics(block);
    block.clear(query_sums_);
    const int64_t queries = block.padded();
    block.for_each_key_block([&](int64_t first, int64_t keys) {
      keys_.multiply(first, keys, queries_.by_column(), queries, scores_);
      block.mask(scores_, first, keys);
      values_.multiply(first, keys, out_gradient_.by_column(), queries, weight_gradient_);
      for (int64_t strip = 0; strip < block.strips(); ++strip) {
        differentiate(strip, block.key_position() + first, keys, block.dropout_rows(strip));
      }
      out_gradient_.accumulate(weights_, keys, queries, sums.value(first));
      queries_.accumulate(slopes_left_, keys, queries, sums.key(first));
      keys_by_column_.accumulate(first, keys, slopes_right_, queries, query_sums_);
    });
    Floats factors[kStrips];
    Floats ones[kStrips];
    for (Floats& factor : factors) factor = splat(args_.scale);
    for (Floats& one : ones) one = splat(1);
    write_transposed(query_sums_, factors, args_.accumulate ? ones : nullptr, args_.width,
                     block.count(), block.in(gradients_.q));
  }

  void load_statistics(const QueryBlock& block) {
    const Matrix out = block.in(args_.out);
    const Matrix out_gradient = block.in(gradients_.out);
    for_each_vector(block.count(), [&](int64_t first, auto queries) {
      Floats products[kLanes] = {};
      for (int64_t query = 0; query < queries; ++query) {
        for_each_vector(args_.width, [&](int64_t i, auto lanes) {
          products[query] +=
              load(out.values, (first + query) * out.stride + i, lanes) *
              load(out_gradient.values, (first + query) * out_gradient.stride + i, lanes);
        });
      }
      Floats delta = sums_of_each(products);
      if (gradients_.log_sum_exp != nullptr) {
        delta -= load(gradients_.log_sum_exp + block.index() + first, queries);
      }
      delta_[first / kLanes] = delta;
      const Floats log_sum = load(args_.log_sum_exp + block.index() + first, queries) * kLog2E;
      log_sum_[first / kLanes] = first_lanes(max(splat(-kFar), log_sum), queries, kFar);
    });
  }

  void differentiate(int64_t strip, int64_t first, int64_t keys, Words dropout_rows) {
    const int64_t query = strip * kLanes;
    const float* scores = scores_ + query;
    const float* weight_gradient = weight_gradient_ + query;
    uint32_t* weights = weights_ + words_for<Pairs>(query);
    uint32_t* slopes_left = slopes_left_ + words_for<Pairs>(query);
    uint32_t* slopes_right = slopes_right_ + query;
    const float gain = args_.scale * kLog2E;
    const Dropout dropout = args_.dropout;
    const Floats log_sum = log_sum_[strip];
    const Floats delta = delta_[strip];
    struct Row {
      Floats weight, slope;
    };
    const auto row = [&](int64_t key, Ints kept) {
      const Floats weight = exp2<Pairs>(load(scores + key * kQueryBlock) * gain - log_sum);
      const Floats gradient = load(weight_gradient + key * kQueryBlock);
      if constexpr (!Drops) return Row{weight, weight * (gradient - delta)};
      return Row{kept ? weight : Floats{},
                 weight * ((kept ? gradient : Floats{}) * dropout.scale - delta)};
    };
#pragma GCC unroll 2
    for (int64_t key = 0; key < keys; key += 2) {
      const Kept kept = kept_keys(dropout_rows, first + key, dropout.threshold);
      const Row even = row(key, kept.even);
      const Row odd = row(key + 1, kept.odd);
      store_left<Pairs>(weights, key, even.weight, odd.weight);
      store_left<Pairs>(slopes_left, key, even.slope, odd.slope);
      if constexpr (Pairs) store_right<Pairs>(slopes_right, key, even.slope, odd.slope);
    }
  }

  Floats log_sum_[kStrips] = {};  // base 2
  Floats delta_[kStrips] = {};
  const Attention& args_;
  const AttentionGradients& gradients_;
  KeysByRow<Pairs> keys_, values_;
  KeysByColumn<Pairs> keys_by_column_;
  QueryOperands<Pairs> queries_, out_gradient_;
  float *scores_, *weight_gradient_;                  // [keys, queries]
  float* query_sums_;                                 // [width, queries]
  uint32_t *weights_, *slopes_left_, *slopes_right_;  // [keys, queries]
  float* own_sums_;
};

}  // namespace

void attention_backward(const Attention& args, const AttentionGradients& gradients) {
  const pool::Buffer offset_memory(args.task_count * sizeof(int64_t));
  auto* offsets = offset_memory.as<int64_t>();
  int64_t shared_size = 0;
  for (int64_t i = 0; i < args.task_count; ++i) {
    offsets[i] = shared_size;
    const AttentionTask& task = args.tasks[i];
    if (task.parts > 1) shared_size += KeySums::size(task.document.keys, args.width);
  }
  const pool::Buffer shared(shared_size * 4);

  with_attention_form(args, [&]<bool Pairs, bool Drops>() {
    const int64_t capacity = most_keys(args);
    Carver measure;
    const Backward<Pairs, Drops> sizing(args, gradients, capacity, measure);
    parallel_tasks(args.task_count, measure.bytes(), [&](int64_t task, std::byte* scratch) {
      Carver carver(scratch);
      Backward<Pairs, Drops>(args, gradients, capacity, carver)
          .run(args.tasks[task], shared.as<float>() + offsets[task]);
    });
  });

  if (shared_size == 0) return;
  parallel_tasks(args.task_count, [&](int64_t i) {
    const AttentionTask& task = args.tasks[i];
    if (task.parts == 1) return;
    const KeySums sums(shared.as<float>() + offsets[i - task.part], task.document.keys, args.width);
    sums.write(args, gradients, task, even_part(task.document.keys, task.parts, task.part));
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
