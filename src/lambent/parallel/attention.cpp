#include "lambent/parallel/attention.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "lambent/base/error.h"
#include "lambent/base/layout.h"
#include "lambent/ops/attention_blocks.h"
#include "lambent/parallel/head_exchange.h"
#include "lambent/parallel/ring.h"

namespace lambent {

Tensor parallel::key_heads_for(const Tensor& x, int64_t heads, int64_t parts, Range wanted) {
  const int64_t sharing = heads / x.size(1);
  const int64_t step = std::gcd(heads / parts, sharing);  // queries to each head of the result
  if (step == sharing && wanted.size() == parts) return x;
  Tensors taken;
  for (int64_t head = wanted.begin * heads / parts; head < wanted.end * heads / parts;
       head += step) {
    taken.push_back(x.narrow(1, head / sharing, 1));
  }
  return at::cat(taken, 1);
}

ops::AttentionResult ops::attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                    AttentionOptions options, const parallel::SequenceSplit& split,
                                    const SplitOptions& how) {
  const Group& group = split.group;
  const int64_t tokens = std::reduce(split.lengths.begin(), split.lengths.end());
  check_attention(q, k, v, options, tokens);
  const int64_t heads = q.size(1);
  const int64_t degree = ulysses_degree(how.mode, group.size(), heads, k.size(1));
  if (group.alone()) return attention(q, k, v, options);
  require(q.size(2) == k.size(2) && q.size(0) * q.size(2) == parallel::token_count(split.mine()),
          "attention: this rank holds ", parallel::token_count(split.mine()), " tokens, but q is ",
          q.sizes(), " and k ", k.sizes(), ".");

  parallel::Ring ring{group, degree};
  for (int64_t place = 0; place < group.size() / degree; ++place) {
    ring.places.push_back(parallel::mirrored_chunks(split.lengths, place, group.size() / degree));
  }
  std::exclusive_scan(split.lengths.begin(), split.lengths.end(),
                      std::back_inserter(options.documents), int64_t{0});
  std::ranges::sort(options.documents);
  options.first_head += group.rank() % degree * heads / degree;

  const auto by_token = [](const Tensor& x) { return x.transpose(1, 2).flatten(0, 1); };
  const auto repeated = [&](const Tensor& x) {
    return parallel::key_heads_for(by_token(x), heads, degree, {0, degree});
  };
  const parallel::HeadExchange exchange(split, ring.places, degree);
  Tensors inputs = exchange.to_ring({by_token(q), repeated(k), repeated(v)});
  for (Tensor& x : inputs) x = x.transpose(0, 1).unsqueeze(0);
  const auto [out, log_sum_exp] =
      parallel::ring_attention(inputs[0], inputs[1], inputs[2], ring, options);

  Tensors results{by_token(out)};
  if (how.log_sum_exp) results.push_back(by_token(log_sum_exp.unsqueeze(3)));
  results = exchange.from_ring(results);
  for (Tensor& x : results) x = x.unflatten(0, {q.size(0), q.size(2)}).transpose(1, 2);
  return {results[0], how.log_sum_exp ? results[1].squeeze(3) : Tensor()};
}

}  // namespace lambent
