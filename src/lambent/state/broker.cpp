#include "lambent/state/broker.h"

#include <algorithm>
#include <utility>

#include "lambent/base/error.h"
#include "lambent/base/pool.h"

namespace lambent {
namespace {

Tensor stretch(const Tensor& flat, Range range) {
  return flat.narrow(0, range.begin, range.size());
}

}  // namespace

void Broker::add(const Store::Place& place, bool trains) {
  const size_t bundle =
      std::ranges::find(bundles_, place.bucket, &Bundle::bucket) - bundles_.begin();
  if (bundle == bundles_.size()) bundles_.push_back({place.bucket});
  bundles_[bundle].weights.push_back(weights_.size());
  weights_.push_back({bundle, place.range, trains});
}

Tensor Broker::fetch(size_t weight) {
  const size_t bundle = weights_[weight].bundle;
  Bucket& bucket = *bundles_[bundle].bucket;
  if (bucket.gathers() && bundle != in_use_) {
    if (gathered_.empty()) drop_cleared_gradients();
    ask(kGather, bundle);
    in_use_ = bundle;
  }
  return stretch(bucket.acquire(), weights_[weight].range);
}

void Broker::drop_cleared_gradients() {
  bool any = false;
  for (const Bundle& bundle : bundles_) {
    for (const size_t i : bundle.weights) notice_dropped(i);
    if (std::ranges::all_of(bundle.weights, [&](size_t i) { return weights_[i].stale; }))
      any = bundle.bucket->drop_gradient() || any;
  }
  if (any) pool::trim();  // the model's activations come from torch's allocator
}

void Broker::notice_dropped(size_t weight) {
  Weight& w = weights_[weight];
  if (!w.used || !dropped_(weight)) return;
  zero_gradient(weight);
  w.used = false;
}

void Broker::zero_gradient(size_t weight) {
  weights_[weight].stale = true;
  weights_[weight].waiting = false;
}

void Broker::add_gradient(size_t weight, const Tensor& gradient) {
  notice_dropped(weight);
  reopen_sums();
  Weight& w = weights_[weight];
  const Bundle& bundle = bundles_[w.bundle];
  const bool kept = bundle.bucket->keeps_gradient();
  const Tensor target = stretch(bundle.bucket->gradient_target(), w.range).view(gradient.sizes());
  const bool first = kept ? std::exchange(w.stale, false) : !std::exchange(w.waiting, true);
  first ? target.copy_(gradient) : target.add_(gradient);
  added_ = w.arrived = true;
  if (!std::exchange(w.used, true)) gained_(weight);
  const auto missing = [&](size_t i) { return weights_[i].expected && !weights_[i].arrived; };
  if (!kept && std::ranges::none_of(bundle.weights, missing)) ask(kReduce, w.bundle);
}

void Broker::end_pass(bool backward) {
  for (Weight& w : weights_) {
    if (w.waiting) ask(kReduce, w.bundle);
    if (backward) w.expected = std::exchange(w.arrived, false);
  }
  ask(kPassEnd, backward ? 1 : 0);
}

bool Broker::sum_gradients(bool for_step) {
  for (const Weight& w : weights_) {
    if (w.waiting) ask(kReduce, w.bundle);
  }
  ask(for_step ? kStep : kSums);
  if (added_) reopen_sums();
  for (Bundle& bundle : bundles_) {
    if (!bundle.bucket->gradient.defined()) continue;
    zero_stale(bundle);
    if (!added_ || !bundle.bucket->keeps_gradient()) continue;
    bundle.bucket->start_reduction(/*first=*/true, /*last=*/true);
  }
  for (const Bundle& bundle : bundles_) {
    while (bundle.bucket->advance_reduction()) continue;
  }
  summed_ = true;
  added_ = false;
  return std::exchange(uneven_, false);
}

void Broker::ask(Need need, size_t bundle) {
  for (bool served = false; !served;) {
    std::map<int64_t, std::set<size_t>> needs;
    for (const auto& theirs : host_.share({need, static_cast<int64_t>(bundle)}))
      needs[theirs[0]].insert(theirs[1]);
    const int64_t least = needs.begin()->first;
    const bool alike = needs.size() == 1;
    require(least != kMeet || alike,
            "boost: the ranks ran different passes through shared batch norm; give all the same "
            "number of batches, or pass batch_norm=\"local\".");
    require(least < kWait || alike,
            "boost: the ranks made different calls. All must step, save, "
            "clip, and read .grad or a sharded model's state together.");
    const bool all_wait = least >= kPassEnd;
    uneven_ = uneven_ || (all_wait && !alike && needs[kPassEnd].contains(1));
    served = need < kMeet || least == need;
    if (needs.contains(kGather)) gather(needs[kGather]);
    for (const size_t wanted : needs[kReduce]) reduce(bundles_[wanted]);
    if (!all_wait) continue;
    finish_reduction();
    gather({});
    share_uses();
  }
}

void Broker::gather(const std::set<size_t>& wanted) {
  const size_t leading = wanted.empty() ? kNone : *wanted.begin();
  successors_[recent_] = leading;
  recent_ = {recent_.second, leading};
  const auto next = successors_.find(recent_);
  const size_t ahead = wanted.empty() || next == successors_.end() ? kNone : next->second;
  std::erase_if(gathered_, [&](size_t bundle) {
    const bool done = bundle != ahead && !wanted.contains(bundle);
    if (done) bundles_[bundle].bucket->release();
    return done;
  });
  for (const size_t bundle : wanted) bundles_[*gathered_.insert(bundle).first].bucket->acquire();
  if (ahead != kNone) bundles_[*gathered_.insert(ahead).first].bucket->prefetch();
  if (!wanted.contains(in_use_)) in_use_ = kNone;
}

void Broker::reduce(Bundle& bundle) {
  finish_reduction();  // so that there are never more than two whole gradients
  bool all_stale = true;
  for (const size_t i : bundle.weights) {
    notice_dropped(i);
    Weight& w = weights_[i];
    if (!std::exchange(w.waiting, false))
      stretch(bundle.bucket->gradient_target(), w.range).zero_();
    all_stale = all_stale && w.stale;
  }
  if (!all_stale) zero_stale(bundle);
  for (const size_t i : bundle.weights) weights_[i].stale = false;
  reducing_ = bundle.bucket;
  reducing_->start_reduction(/*first=*/all_stale, /*last=*/false);
}

void Broker::finish_reduction() {
  while (reducing_ != nullptr && reducing_->advance_reduction()) continue;
  reducing_ = nullptr;
}

void Broker::zero_stale(Bundle& bundle) {
  Bucket& bucket = *bundle.bucket;
  const Range owned = bucket.owned();
  for (const size_t i : bundle.weights) {
    if (!std::exchange(weights_[i].stale, false)) continue;
    const Range own = overlap(weights_[i].range, owned);
    if (bucket.keeps_gradient()) {
      stretch(bucket.gradient_target(), weights_[i].range).zero_();
    } else if (own.size() > 0) {
      const Pager::Pin pin = bucket.pin_gradient();
      stretch(bucket.gradient, {own.begin - owned.begin, own.end - owned.begin}).zero_();
    }
  }
}

void Broker::share_uses() {
  std::vector<int64_t> mine;
  for (size_t i = 0; i < weights_.size(); ++i) {
    notice_dropped(i);
    mine.push_back(weights_[i].used ? 1 : 0);
  }
  mine.push_back(added_ ? 1 : 0);
  for (const auto& theirs : host_.share(mine)) {
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (theirs[i] != 0 && !std::exchange(weights_[i].used, true)) gained_(i);
    }
    added_ = added_ || theirs.back() != 0;
  }
}

void Broker::reopen_sums() {
  if (!std::exchange(summed_, false) || host_.alone()) return;
  for (const Bundle& bundle : bundles_) {
    if (!bundle.bucket->gradient.defined() || !bundle.bucket->keeps_gradient()) continue;
    for (const size_t i : bundle.weights) notice_dropped(i);
    if (std::ranges::any_of(bundle.weights, [&](size_t i) { return !weights_[i].stale; }))
      bundle.bucket->count_sum_once();
  }
}

}  // namespace lambent
