#include "lambent/parallel/ring.h"

#include <algorithm>
#include <cmath>

#include "lambent/ops/attention_blocks.h"
#include "lambent/tensor/autograd.h"
#include "lambent/tensor/kernel_arguments.h"

namespace lambent::parallel {
namespace {

using ops::AttentionBlocks;

/// The blocks between one chunk of each sequence in `queries` and one in `keys`.
std::vector<kernels::Document> blocks_between(const Spans& queries, size_t query_half,
                                              const Spans& keys, size_t key_half,
                                              const std::vector<int64_t>& starts,
                                              const AttentionBlocks& rules) {
  std::vector<kernels::Document> blocks;
  int64_t query_row = 0;
  int64_t key_row = 0;
  for (size_t s = 0; s < queries.size(); s += 2) {
    const Range q_span = queries[s + query_half];
    const Range k_span = keys[s + key_half];
    const int64_t q_shift = query_row + (query_half == 1 ? queries[s].size() : 0) - q_span.begin;
    const int64_t k_shift = key_row + (key_half == 1 ? keys[s].size() : 0) - k_span.begin;
    query_row += queries[s].size() + queries[s + 1].size();
    key_row += keys[s].size() + keys[s + 1].size();
    for (auto start = std::ranges::upper_bound(starts, q_span.begin) - 1;
         start != starts.end() && *start < q_span.end; ++start) {
      const Range document{*start, start + 1 == starts.end() ? INT64_MAX : start[1]};
      const Range q = overlap(q_span, document);
      const Range k = overlap(k_span, document);
      const bool in_sight = k.begin - (q.end - 1) < (rules.causal ? 1 : rules.window) &&
                            q.begin - (k.end - 1) < rules.window;
      if (q.size() == 0 || k.size() == 0 || !in_sight) continue;
      blocks.push_back({0, q.begin + q_shift, q.size(), k.begin + k_shift, k.size(),
                        q.begin - k.begin, k.begin - document.begin});
    }
  }
  return blocks;
}

/// One trip round the ring. What travels is [tokens, 2, key heads, width]: keys and values, or
/// their gradients.
class Trip {
 public:
  Trip(Ring ring, const ops::AttentionOptions& options, int64_t width)
      : ring_(std::move(ring)), starts_(options.documents), rules_(ops::rules_for(options, width)) {
    rules_.dropout.token_keys = select(options.dropout.token_keys, ring_.places[ring_.place()]);
  }

  /// Calls work(keys and values, blocks) on every set of blocks, and after_step(step).
  void run(const Tensor& k, const Tensor& v, const auto& work, const auto& after_step) const {
    Tensor here = pooled_empty({k.size(2), 2, k.size(1), k.size(3)}, k.options());
    half(here, 0).copy_(k.detach());
    half(here, 1).copy_(v.detach());
    for (int64_t step = 0; step < ring_.size(); ++step) {
      Tensor next;
      Transfer transfer = step + 1 < ring_.size() ? pass_on(here, next, step) : Transfer();
      AttentionBlocks blocks = rules_;
      for (size_t halves = 0; halves < 4; ++halves) {
        blocks.documents = blocks_between(ring_.places[ring_.place()], halves / 2, visitor(step),
                                          halves % 2, starts_, rules_);
        if (!blocks.documents.empty()) work(here, blocks);
      }
      after_step(step);
      transfer.wait();
      here = next;
    }
  }

  /// Sends what belongs to this step's visitor to the next rank, and receives the next step's.
  Transfer pass_on(const Tensor& here, Tensor& next, int64_t step) const {
    const int64_t ranks = ring_.group.size();
    next = empty_for(step + 1, here, here.scalar_type());
    std::vector<int64_t> sent(ranks);
    std::vector<int64_t> received(ranks);
    sent[(ring_.group.rank() + ring_.stride) % ranks] = here.size(0);
    received[(ring_.group.rank() + ranks - ring_.stride) % ranks] = next.size(0);
    return ring_.group.all_to_all(next, here, received, sent, Group::kOverlap);
  }

  /// `like` ends in [key heads, width].
  Tensor empty_for(int64_t step, const Tensor& like, at::ScalarType dtype) const {
    return pooled_empty({token_count(visitor(step)), 2, like.size(-2), like.size(-1)},
                        like.options().dtype(dtype));
  }

  /// Keys for 0 and values for 1, as [1, key heads, tokens, width].
  static Tensor half(const Tensor& both, int64_t which) {
    return both.select(1, which).transpose(0, 1).unsqueeze(0);
  }

  int64_t steps() const { return ring_.size(); }

 private:
  const Spans& visitor(int64_t step) const {
    return ring_.places[(ring_.place() + ring_.size() - step) % ring_.size()];
  }

  Ring ring_;
  std::vector<int64_t> starts_;
  AttentionBlocks rules_;
};

/// `saved` are q, k, v, out and log_sum_exp.
Tensors ring_backward(const Trip& trip, const Tensors& saved, const Tensors& given) {
  const Tensor& q = saved[0];
  const at::ScalarType wide = sum_type(q);
  const auto zeros_for = [&](int64_t step) {
    return trip.empty_for(step, saved[1].transpose(1, 2), wide).zero_();
  };
  const Tensor of_out =
      given[0].defined() ? ops::with_dense_rows(given[0]) : q.new_zeros(q.sizes());
  const Tensor of_q = ops::empty_heads(q.sizes(), q.options().dtype(wide)).zero_();
  // A visitor's gradient follows it one step behind, and ends at home. Home's own term stays there.
  const Tensor own = zeros_for(0);
  Tensor term = own;
  Tensor arriving;
  Transfer transfer;
  const auto work = [&](const Tensor& both, const AttentionBlocks& blocks) {
    ops::attend_backward({q, Trip::half(both, 0), Trip::half(both, 1), saved[3], saved[4]},
                         {of_q, Trip::half(term, 0), Trip::half(term, 1), of_out, dense(given[1])},
                         blocks);
  };
  trip.run(saved[1], saved[2], work, [&](int64_t step) {
    transfer.wait();
    if (step > 1) term.add_(arriving);
    if (step > 0) transfer = trip.pass_on(term, arriving, step);
    term = step + 1 < trip.steps() ? zeros_for(step + 1) : Tensor();
  });
  const Tensor rounded = ops::empty_heads(q.sizes(), q.options()).copy_(of_q);
  transfer.wait();
  const Tensor both = dense(own.add_(arriving), q.scalar_type());
  return {rounded, Trip::half(both, 0), Trip::half(both, 1)};
}

}  // namespace

ops::AttentionResult ring_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    const Ring& ring, const ops::AttentionOptions& options) {
  if (ring.size() == 1) return ops::attention(q, k, v, options);
  const Trip trip(ring, options, q.size(3));
  const auto wide = q.options().dtype(sum_type(q));
  const Tensor queries = ops::with_dense_rows(q.detach());
  const Tensor sums = ops::empty_heads(q.sizes(), wide).zero_();
  const Tensor log_sum_exp = pooled_empty(q.sizes().slice(0, 3), wide).fill_(-INFINITY);
  const auto work = [&](const Tensor& both, const AttentionBlocks& blocks) {
    ops::attend({queries, Trip::half(both, 0), Trip::half(both, 1), sums, log_sum_exp}, blocks);
  };
  trip.run(k, v, work, [](int64_t /*step*/) {});
  const Tensor out =
      sums.dtype() == q.dtype() ? sums : ops::empty_heads(q.sizes(), q.options()).copy_(sums);
  const Tensors results =
      ops::attach_backward({q, k, v}, {out, log_sum_exp}, {queries, k, v, out, log_sum_exp},
                           [trip](const Tensors& saved, const Tensors& given) {
                             return ring_backward(trip, saved, given);
                           });
  return {results[0], results[1]};
}

}  // namespace lambent::parallel
