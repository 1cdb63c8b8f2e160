#include "lambent/mesh/group.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "lambent/base/error.h"

namespace lambent {
namespace {

int64_t bytes_of(const Tensor& x) { return static_cast<int64_t>(x.nbytes()); }

/// Gloo and NCCL report a lost peer in their own ways.
template <class Body>
auto blaming_peers(const Body& body) {
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    throw PeerError(-1,
                    concat("lost contact with another rank: ", text.substr(0, text.find('\n'))));
  }
}

Transfer copy_alone(const Tensor& to, const Tensor& from) {
  if (to.const_data_ptr() != from.const_data_ptr()) to.view(from.sizes()).copy_(from);
  return {};
}

Tensor host_like(const Tensor& x) { return pooled_empty(x.sizes(), x.options().device(at::kCPU)); }

/// Once `transfer` has filled `host`, that goes to `out`.
Transfer then_to_card(Transfer transfer, const Tensor& host, const Tensor& out,
                      Group::Timing timing) {
  Transfer all([transfer = std::move(transfer), host, out = out.tensor_data()]() mutable {
    transfer.wait();
    out.copy_(host);
  });
  if (timing == Group::kNow) all.wait();
  return all;
}

}  // namespace

void Transfer::wait() {
  if (finish_) std::exchange(finish_, nullptr)();
}

Group::Group(const c10::intrusive_ptr<c10d::Backend>& backend, at::Device device)
    : backend_(backend.get(), [backend](c10d::Backend* /*held by the capture*/) {}),
      device_(device),
      rank_(backend->getRank()),
      size_(backend->getSize()) {}

Group Group::imagined(int64_t rank, int64_t size) {
  Group group;
  group.rank_ = rank;
  group.size_ = size;
  return group;
}

template <class Call>
Transfer Group::launch(int64_t bytes, Timing timing, const Call& call) const {
  *sent_ += bytes;
  if (!backend_) return {};
  const c10::intrusive_ptr<c10d::Work> work =
      blaming_peers([&] { return call(timing == kOverlap); });
  if (!work) return {};  // NCCL ran it on the caller's stream
  Transfer transfer([work] { blaming_peers([&] { work->wait(); }); });
  if (timing == kNow) transfer.wait();
  return transfer;
}

bool Group::stages(const Tensor& x) const { return backend_ && device_.is_cpu() && !x.is_cpu(); }

Group Group::team(int64_t first, int64_t size) const {
  Group part = *this;
  part.rank_ -= first;
  part.size_ = size;
  return part;
}

Transfer Group::all_reduce(const Tensor& x, Timing timing) const {
  if (alone()) return {};
  if (stages(x)) {
    const Tensor host = x.cpu();
    return then_to_card(all_reduce(host, timing), host, x, timing);
  }
  Tensors tensors{x};
  return launch(2 * (size_ - 1) * bytes_of(x) / size_, timing,
                [&](bool overlap) { return backend_->allreduce(tensors, {.asyncOp = overlap}); });
}

Transfer Group::all_gather(const Tensor& whole, const Tensor& part, Timing timing) const {
  if (alone() || whole.numel() == 0) return copy_alone(whole, part);
  if (stages(whole)) {
    const Tensor host = host_like(whole);
    return then_to_card(all_gather(host, part.cpu(), timing), host, whole, timing);
  }
  Tensor out = whole.view(-1);
  Tensor in = part.view(-1);
  return launch((size_ - 1) * bytes_of(part), timing, [&](bool overlap) {
    return backend_->_allgather_base(out, in, {.asyncOp = overlap});
  });
}

Transfer Group::reduce_scatter(const Tensor& part, const Tensor& whole, Timing timing) const {
  if (alone() || whole.numel() == 0) return copy_alone(part, whole);
  if (stages(part)) {
    const Tensor host = host_like(part);
    return then_to_card(reduce_scatter(host, whole.cpu(), timing), host, part, timing);
  }
  Tensor out = part.view(-1);
  Tensor in = whole.view(-1);
  return launch((size_ - 1) * bytes_of(part), timing, [&](bool overlap) {
    return backend_->_reduce_scatter_base(out, in, {.asyncOp = overlap});
  });
}

Transfer Group::all_to_all(const Tensor& out, const Tensor& in, std::vector<int64_t> received,
                           std::vector<int64_t> sent, Timing timing) const {
  if (alone()) return copy_alone(out, in);
  if (stages(out)) {
    const Tensor host = host_like(out);
    return then_to_card(all_to_all(host, in.cpu(), received, sent, timing), host, out, timing);
  }
  const int64_t rows = in.size(0);
  const int64_t kept = sent[rank_];
  for (std::vector<int64_t>* counts : {&received, &sent}) {  // nothing for other teams
    if (!backend_) break;
    counts->insert(counts->begin(), backend_->getRank() - rank_, 0);
    counts->resize(backend_->getSize());
  }
  Tensor output = out;
  Tensor input = in;
  return launch(rows == 0 ? 0 : bytes_of(in) / rows * (rows - kept), timing, [&](bool overlap) {
    return backend_->alltoall_base(output, input, received, sent, {.asyncOp = overlap});
  });
}

Transfer Group::broadcast(const Tensor& x, int64_t from, Timing timing) const {
  if (alone() || x.numel() == 0) return {};
  if (stages(x)) {
    if (rank_ == from) return broadcast(x.cpu(), from, timing);
    const Tensor host = host_like(x);
    return then_to_card(broadcast(host, from, timing), host, x, timing);
  }
  Tensors tensors{x};
  return launch(rank_ == from ? bytes_of(x) : 0, timing, [&](bool overlap) {
    return backend_->broadcast(tensors, {.rootRank = from, .asyncOp = overlap});
  });
}

void Group::copy_from_first(const Tensor& x) const {
  if (alone()) return;
  const Tensor first = x.detach().contiguous();
  // A model may keep a buffer on the host.
  const Tensor bytes = (first.is_cpu() ? first.to(device_) : first).view({-1}).view(at::kByte);
  broadcast(bytes, 0);
  x.detach().copy_(bytes.view(x.scalar_type()).view(x.sizes()));
}

std::vector<std::vector<int64_t>> Group::share(const std::vector<int64_t>& values) const {
  if (alone() || !backend_) return std::vector(size_, values);
  const Tensor mine = at::tensor(values).to(device_);
  const Tensor all = mine.new_empty({size_, mine.numel()});
  all_gather(all, mine);
  std::vector<std::vector<int64_t>> rows;
  for (const Tensor& row : all.cpu().unbind()) {
    rows.emplace_back(row.const_data_ptr<int64_t>(), row.const_data_ptr<int64_t>() + row.numel());
  }
  return rows;
}

}  // namespace lambent
