#include "lambent/kernels/cpu/attention_tiles.h"
#include "lambent/kernels/cpu/entries.h"

namespace lambent::kernels::LAMBENT_ISA {
namespace {

/// A running softmax over the keys, in base 2.
template <bool Pairs, bool Drops>
class Forward {
 public:
  Forward(const Attention& args, int64_t capacity, Carver& carver)
      : args_(args),
        keys_(carver, capacity, args.width),
        values_(carver, capacity, args.width),
        queries_(carver.take<uint32_t>(words_for<Pairs>(args.width) * kQueryBlock)),
        scores_(carver.take<float>(kKeyBlock * kQueryBlock)),
        sums_(carver.take<float>(args.width * kQueryBlock)),
        weights_(carver.take<uint32_t>(words_for<Pairs>(kKeyBlock) * kQueryBlock)) {}

  void run(const AttentionTask& task) {
    const Document& document = task.document;
    const auto head = [&](const Heads& x) {
      return head_matrix(x, document.batch, task.key_head, document.first_key);
    };
    keys_.pack(head(args_.k), document.keys);
    values_.pack(head(args_.v), document.keys);
    for_each_query_block(args_, task, [&](const QueryBlock& block) { attend(block); });
  }

 private:
  void attend(const QueryBlock& block) {
    pack_right<Pairs>(transposed(block.in(args_.q)), args_.width, block.count(), queries_,
                      kQueryBlock);
    block.clear(sums_);
    for (int64_t strip = 0; strip < kStrips; ++strip) {
      peak_[strip] = splat(-kFar);
      total_[strip] = Floats{};
    }
    block.for_each_key_block([&](int64_t first, int64_t keys) {
      keys_.multiply(first, keys, queries_, block.padded(), scores_);
      block.mask(scores_, first, keys);
      for (int64_t strip = 0; strip < block.strips(); ++strip) {
        raise_peak(strip, keys);
        weigh(strip, block.key_position() + first, keys, block.dropout_rows(strip));
      }
      values_.accumulate(first, keys, weights_, block.padded(), sums_);
    });

    Floats factors[kStrips];
    Floats kept[kStrips];
    for_each_vector(block.count(), [&](int64_t i, auto lanes) {
      float* log_sum_exp = args_.log_sum_exp + block.index() + i;
      // The result so far counts as one more key, whose score is its log-sum-exp.
      const Floats old =
          args_.accumulate ? max(splat(-kFar), load(log_sum_exp, lanes) * kLog2E) : splat(-kFar);
      const Floats peak = max(peak_[i / kLanes], old);
      const Floats before = old == -kFar ? Floats{} : exp2(old - peak);
      const Floats shrink = args_.accumulate ? exp2(peak_[i / kLanes] - peak) : splat(1);
      const Floats total = before + total_[i / kLanes] * shrink;
      factors[i / kLanes] = total == 0 ? total : args_.dropout.scale * shrink / total;
      kept[i / kLanes] = total == 0 ? total : before / total;
      store(log_sum_exp, total == 0 ? splat(-kInfinity) : (peak + log2(total)) / kLog2E, lanes);
    });
    write_transposed(sums_, factors, args_.accumulate ? kept : nullptr, args_.width, block.count(),
                     block.in(args_.out));
  }

  /// The peak may lag the largest score by this much, which spares nearly every rescaling.
  static constexpr float kSlack = 8;

  void raise_peak(int64_t strip, int64_t keys) {
    const float* scores = scores_ + strip * kLanes;
    Floats tops[4] = {splat(-kInfinity), splat(-kInfinity), splat(-kInfinity), splat(-kInfinity)};
    for (int64_t key = 0; key < keys; key += 4) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < 4; ++i)
        tops[i] = max(load(scores + (key + i) * kQueryBlock), tops[i]);
    }
    const Floats top = max(max(tops[0], tops[1]), max(tops[2], tops[3])) * (args_.scale * kLog2E);
    const Floats old = peak_[strip];
    const Floats peak = top > old + kSlack ? top : old;
    peak_[strip] = peak;
    if (max_lanes(total_[strip] > 0 ? peak - old : Floats{}) == 0) return;
    const Floats shrink = exp2(old - peak);
    total_[strip] *= shrink;
    for (int64_t feature = 0; feature < args_.width; ++feature) {
      float* at = sums_ + feature * kQueryBlock + strip * kLanes;
      store(at, load(at) * shrink);
    }
  }

  void weigh(int64_t strip, int64_t first, int64_t keys, Words dropout_rows) {
    const float* scores = scores_ + strip * kLanes;
    uint32_t* weights = weights_ + strip * kLanes;
    const float gain = args_.scale * kLog2E;
    const uint32_t threshold = args_.dropout.threshold;
    const Floats peak = peak_[strip];
    Floats total{};
#pragma GCC unroll 2
    for (int64_t key = 0; key < keys; key += 2) {
      Floats even = exp2<Pairs>(load(scores + key * kQueryBlock) * gain - peak);
      Floats odd = exp2<Pairs>(load(scores + (key + 1) * kQueryBlock) * gain - peak);
      total += even + odd;
      if constexpr (Drops) {
        const Kept kept = kept_keys(dropout_rows, first + key, threshold);
        even = kept.even ? even : Floats{};
        odd = kept.odd ? odd : Floats{};
      }
      store_right<Pairs>(weights, key, even, odd);
    }
    total_[strip] += total;
  }

  Floats peak_[kStrips] = {};
  Floats total_[kStrips] = {};
  const Attention& args_;
  KeysByRow<Pairs> keys_;
  KeysByColumn<Pairs> values_;
  uint32_t* queries_;  // [width, queries]
  float* scores_;      // [keys, queries]
  float* sums_;        // [width, queries]
  uint32_t* weights_;  // [keys, queries]
};

}  // namespace

void attention(const Attention& args) {
  if (args.length == 1 && !args.accumulate && args.dropout.token_keys == nullptr)
    return attention_for_one_query(args);
  with_attention_form(args, [&]<bool Pairs, bool Drops>() {
    const int64_t capacity = most_keys(args);
    Carver measure;
    const Forward<Pairs, Drops> sizing(args, capacity, measure);
    parallel_tasks(args.task_count, measure.bytes(), [&](int64_t task, std::byte* scratch) {
      Carver carver(scratch);
      Forward<Pairs, Drops>(args, capacity, carver).run(args.tasks[task]);
    });
  });
}

}  // namespace lambent::kernels::LAMBENT_ISA
