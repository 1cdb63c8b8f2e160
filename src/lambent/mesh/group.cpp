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

/// Runs collective(out, in) on copies in host memory. An undefined `out` stands for no result here.
Transfer through_the_host(const Tensor& out, const Tensor& in, Group::Timing timing,
                          const auto& collective) {
  const Tensor given = in.defined() ? in.cpu() : in;
  if (!out.defined()) return collective(given, given);
  const Tensor result =
      out.is_same(in) ? given : pooled_empty(out.sizes(), out.options().device(at::kCPU));
  Transfer all([transfer = collective(result, given), result, out = out.tensor_data()]() mutable {
    transfer.wait();
    out.copy_(result);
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
Transfer Group::launch(const Tensor& out, const Tensor& in, int64_t bytes, Timing timing,
                       const Call& call) const {
  *sent_ += bytes;
  if (!backend_) return {};
  const auto start = [&](Tensor to, Tensor from) {
    const c10::intrusive_ptr<c10d::Work> work =
        blaming_peers([&] { return call(to, from, timing == kOverlap); });
    if (!work) return Transfer();  // NCCL ran it on the caller's stream
    Transfer transfer([work] { blaming_peers([&] { work->wait(); }); });
    if (timing == kNow) transfer.wait();
    return transfer;
  };
  const Tensor& either = out.defined() ? out : in;
  return device_.is_cpu() && !either.is_cpu() ? through_the_host(out, in, timing, start)
                                              : start(either, in);
}

Group Group::team(int64_t first, int64_t size) const {
  Group part = *this;
  part.rank_ -= first;
  part.size_ = size;
  return part;
}

Transfer Group::all_reduce(const Tensor& x, Timing timing) const {
  if (alone()) return {};
  return launch(x, x, 2 * (size_ - 1) * bytes_of(x) / size_, timing,
                [&](Tensor& both, Tensor& /*from*/, bool overlap) {
                  Tensors tensors{both};
                  return backend_->allreduce(tensors, {.asyncOp = overlap});
                });
}

Transfer Group::all_gather(const Tensor& whole, const Tensor& part, Timing timing) const {
  if (alone() || whole.numel() == 0) return copy_alone(whole, part);
  return launch(whole.view(-1), part.view(-1), (size_ - 1) * bytes_of(part), timing,
                [&](Tensor& to, Tensor& from, bool overlap) {
                  return backend_->_allgather_base(to, from, {.asyncOp = overlap});
                });
}

Transfer Group::reduce_scatter(const Tensor& part, const Tensor& whole, Timing timing) const {
  if (alone() || whole.numel() == 0) return copy_alone(part, whole);
  return launch(part.view(-1), whole.view(-1), (size_ - 1) * bytes_of(part), timing,
                [&](Tensor& to, Tensor& from, bool overlap) {
                  return backend_->_reduce_scatter_base(to, from, {.asyncOp = overlap});
                });
}

Transfer Group::all_to_all(const Tensor& out, const Tensor& in, std::vector<int64_t> received,
                           std::vector<int64_t> sent, Timing timing) const {
  if (alone()) return copy_alone(out, in);
  const int64_t rows = in.size(0);
  const int64_t bytes = rows == 0 ? 0 : bytes_of(in) / rows * (rows - sent[rank_]);
  return launch(out, in, bytes, timing, [&](Tensor& to, Tensor& from, bool overlap) {
    for (std::vector<int64_t>* counts : {&received, &sent}) {  // nothing for other teams
      counts->insert(counts->begin(), backend_->getRank() - rank_, 0);
      counts->resize(backend_->getSize());
    }
    return backend_->alltoall_base(to, from, received, sent, {.asyncOp = overlap});
  });
}

Transfer Group::broadcast(const Tensor& x, int64_t root, Timing timing) const {
  if (alone() || x.numel() == 0) return {};
  const bool sends = rank_ == root;
  return launch(sends ? Tensor() : x, sends ? x : Tensor(), sends ? bytes_of(x) : 0, timing,
                [&](Tensor& either, Tensor& /*from*/, bool overlap) {
                  Tensors tensors{either};
                  return backend_->broadcast(tensors, {.rootRank = root, .asyncOp = overlap});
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

std::optional<int64_t> Group::first_to_differ(uint64_t value) const {
  const auto all = share({static_cast<int64_t>(value)});
  const auto other = std::ranges::find_if(all, [&](const auto& one) { return one != all[0]; });
  return other == all.end() ? std::nullopt : std::optional(other - all.begin());
}

}  // namespace lambent
