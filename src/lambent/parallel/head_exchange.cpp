#include "lambent/parallel/head_exchange.h"

#include <numeric>

#include "lambent/tensor/autograd.h"

namespace lambent::parallel {
namespace {

/// Where the tokens that are in both lie among those of `local`.
Spans shared_rows(const Spans& local, const Spans& other) {
  Spans rows;
  int64_t offset = 0;
  auto next = other.begin();
  for (const Range span : local) {
    while (next != other.end() && next->end <= span.begin) ++next;
    for (auto it = next; it != other.end() && it->begin < span.end; ++it) {
      const Range both = overlap(span, *it);
      if (both.size() > 0)
        rows.push_back({offset + both.begin - span.begin, offset + both.end - span.begin});
    }
    offset += span.size();
  }
  return rows;
}

}  // namespace

HeadExchange::HeadExchange(const SequenceSplit& split, const std::vector<Spans>& ring,
                           int64_t degree)
    : group_(split.group),
      degree_(degree),
      needed_(!group_.alone() && split.held != ring),
      held_tokens_(token_count(split.mine())),
      ring_tokens_(token_count(ring[group_.rank() / degree])) {
  for (int64_t rank = 0; rank < group_.size() && needed_; ++rank) {
    held_rows_.push_back(shared_rows(split.mine(), ring[rank / degree]));
    ring_rows_.push_back(shared_rows(ring[group_.rank() / degree], split.held[rank]));
  }
}

Transfer HeadExchange::start(const Tensor& x, Tensor& y, bool forth, Group::Timing timing) const {
  const int64_t heads = forth ? x.size(1) / degree_ : x.size(1);
  y = pooled_empty(
      {forth ? ring_tokens_ : held_tokens_, forth ? heads : heads * degree_, x.size(2)},
      x.options());
  // The parts of a tensor, on one side of the exchange, that belong to a rank.
  const auto parts = [=, this](const Tensor& all, bool held, int64_t rank) {
    Tensors views;
    for (const Range rows : (held ? held_rows_ : ring_rows_)[rank]) {
      views.push_back(
          all.slice(0, rows.begin, rows.end).narrow(1, held ? rank % degree_ * heads : 0, heads));
    }
    return views;
  };
  struct Parcel {
    std::vector<int64_t> counts;
    Tensor buffer;
    Tensors views, slots;
  };
  const auto parcel = [&](const Tensor& all, bool held) {
    Parcel p{std::vector<int64_t>(group_.size())};
    std::vector<int64_t> sizes;
    for (int64_t rank = 0; rank < group_.size(); ++rank) {
      for (const Tensor& view : rank == group_.rank() ? Tensors() : parts(all, held, rank)) {
        p.counts[rank] += sizes.emplace_back(p.views.emplace_back(view).size(0));
      }
    }
    p.buffer =
        pooled_empty({std::reduce(sizes.begin(), sizes.end()), heads, x.size(2)}, x.options());
    if (!sizes.empty()) p.slots = p.buffer.split_with_sizes(sizes);
    return p;
  };
  const auto copy_all = [](const Tensors& to, const Tensors& from) {
    for (size_t i = 0; i < to.size(); ++i) to[i].copy_(from[i]);
  };
  const Parcel out = parcel(x, forth);
  const Parcel in = parcel(y, !forth);
  copy_all(out.slots, out.views);
  Transfer transfer = group_.all_to_all(in.buffer, out.buffer, in.counts, out.counts, timing);
  copy_all(parts(y, !forth, group_.rank()), parts(x, forth, group_.rank()));
  return Transfer([=]() mutable {
    transfer.wait();
    copy_all(in.views, in.slots);
  });
}

Tensors HeadExchange::apply(const Tensors& xs, bool forth) const {
  if (!needed_) return xs;
  Tensors ys(xs.size());
  std::vector<Transfer> transfers;
  for (size_t i = 0; i < xs.size(); ++i) {
    if (xs[i].defined())
      transfers.push_back(
          start(xs[i].detach(), ys[i], forth, i + 1 < xs.size() ? Group::kOverlap : Group::kNow));
  }
  for (Transfer& transfer : transfers) transfer.wait();
  return ops::attach_backward(xs, std::move(ys), {},
                              [*this, forth](const Tensors& /*saved*/, const Tensors& given) {
                                return apply(given, !forth);
                              });
}

}  // namespace lambent::parallel
