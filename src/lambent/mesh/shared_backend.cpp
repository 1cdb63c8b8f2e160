#include "lambent/mesh/shared_backend.h"

#include <ATen/MemoryOverlap.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "lambent/base/error.h"
#include "lambent/mesh/progress.h"
#include "lambent/mesh/reduction.h"
#include "lambent/tensor/tensor.h"

namespace lambent::mesh {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;

/// Tensors seen as bytes. One that is not contiguous goes through a copy.
class Buffers {
 public:
  Bytes input(const Tensor& x) {
    require(x.is_cpu() && x.layout() == at::kStrided,
            "the lambent backend takes dense CPU tensors; use NCCL for CUDA ones, and Gloo for "
            "sparse ones.");
    const Tensor& plain = held_.emplace_back(dense(x));
    return {static_cast<std::byte*>(plain.data_ptr()), plain.nbytes()};
  }

  Bytes output(const Tensor& x) {
    const Bytes bytes = input(x);
    require(at::has_internal_overlap(x) != at::MemOverlap::Yes,
            "a collective cannot write to an expanded tensor; clone it first.");
    results_.push_back(x);
    if (!x.is_contiguous()) copies_.emplace_back(x, held_.back());
    return bytes;
  }

  std::vector<Bytes> each(const Tensors& all, Bytes (Buffers::*view)(const Tensor&),
                          int64_t ranks) {
    require(std::ssize(all) == ranks, "a collective got ", all.size(), " tensors for ", ranks,
            " ranks.");
    std::vector<Bytes> parts;
    for (const Tensor& x : all) parts.push_back((this->*view)(x));
    return parts;
  }

  const Tensors& results() const { return results_; }

  void finish() {
    const c10::InferenceMode outside_autograd;
    for (const auto& [target, copy] : std::exchange(copies_, {})) target.copy_(copy);
    held_.clear();
  }

 private:
  Tensors held_, results_;
  std::vector<std::pair<Tensor, Tensor>> copies_;
};

class SharedWork final : public c10d::Work {
 public:
  SharedWork(const std::shared_ptr<Segment>& segment, Buffers buffers)
      : segment_(segment), buffers_(std::move(buffers)) {}

  Tensors result() override { return buffers_.results(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

  bool wait(std::chrono::milliseconds timeout) override {
    const auto segment = segment_.lock();
    if (segment) ++segment->idle_callers;
    const auto leave = c10::make_scope_exit([&] {
      if (segment) --segment->idle_callers;
    });
    return Work::wait(timeout);
  }

  void end(const std::exception_ptr& error) {
    buffers_.finish();
    error ? future_->setError(error) : future_->markCompleted(buffers_.results());
    finish(error);
  }

 private:
  std::weak_ptr<Segment> segment_;
  Buffers buffers_;
  c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
};

const Tensor& only(const Tensors& tensors) {
  require(tensors.size() == 1, "the lambent backend takes one tensor for each rank.");
  return tensors[0];
}

void require_sizes(std::span<const Bytes> parts, Bytes one) {
  for (const Bytes part : parts) {
    require(part.size() == one.size(), "a collective needs parts of ", one.size(), " bytes, not ",
            part.size(), ".");
  }
}

class SharedBackend final : public c10d::Backend {
 public:
  explicit SharedBackend(std::shared_ptr<Segment> segment)
      : Backend(static_cast<int>(segment->rank()), static_cast<int>(segment->size())),
        segment_(std::move(segment)) {}

  ~SharedBackend() override {
    queue_->close();
    post_->close();
  }

  const std::string getBackendName() const override {
    return "lambent";
  }  // NOLINT(*-const-return-type)
  void shutdown() override { queue_->drain(); }
  void abort() override { segment_->give_up(); }

  Work barrier(const c10d::BarrierOptions& o) override {
    return start({}, o.asyncOp, [](Segment& s) { s.meet({"barrier", 0}); });
  }

  Work broadcast(Tensors& tensors, const c10d::BroadcastOptions& o) override {
    Buffers buffers;
    const Bytes data = buffers.output(only(tensors));
    std::vector<Bytes> receives(size_);
    receives.at(o.rootRank) = data;
    return start(std::move(buffers), o.asyncOp,
                 [=, mine = receives[rank_], name = concat("broadcast from ", o.rootRank)](
                     Segment& s) { share(s, name, std::ssize(data), mine, receives); });
  }

  Work allreduce(Tensors& tensors, const c10d::AllreduceOptions& o) override {
    Buffers buffers;
    std::vector<std::pair<Reduction, Bytes>> all;
    for (const Tensor& x : tensors)
      all.emplace_back(reduction_for(o.reduceOp, x.scalar_type()), buffers.output(x));
    return start(std::move(buffers), o.asyncOp, [all = std::move(all)](Segment& s) {
      for (const auto& [reduction, data] : all) all_reduce(s, reduction, data);
    });
  }

  Work allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& o) override {
    return allreduce(tensors, o);
  }

  Work reduce(Tensors& tensors, const c10d::ReduceOptions& o) override {
    Tensors target{o.rootRank == rank_ ? only(tensors) : only(tensors).detach().clone()};
    return allreduce(target, {.reduceOp = o.reduceOp, .asyncOp = o.asyncOp});
  }

  Work allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::AllgatherOptions& o) override {
    Buffers buffers;
    const Collective gather = all_gather_step(buffers.each(outputs.at(0), &Buffers::output, size_),
                                              buffers.input(only(inputs)));
    return start(std::move(buffers), o.asyncOp, gather);
  }

  Work _allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& o) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, o);
  }

  Work allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                       const c10d::AllgatherOptions& o) override {
    Buffers buffers;
    std::vector<Collective> steps;
    for (size_t i = 0; i < inputs.size(); ++i) {
      steps.push_back(
          all_gather_step(cut(buffers.output(outputs.at(i))), buffers.input(inputs[i])));
    }
    return start(std::move(buffers), o.asyncOp, in_turn(std::move(steps)));
  }

  Work reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                      const c10d::ReduceScatterOptions& o) override {
    Buffers buffers;
    const Collective scatter = reduce_scatter_step(
        buffers, only(outputs), buffers.each(inputs.at(0), &Buffers::input, size_), o);
    return start(std::move(buffers), o.asyncOp, scatter);
  }

  Work _reduce_scatter_base(Tensor& output, Tensor& input,
                            const c10d::ReduceScatterOptions& o) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, o);
  }

  Work reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                       const c10d::ReduceScatterOptions& o) override {
    Buffers buffers;
    std::vector<Collective> steps;
    for (size_t i = 0; i < inputs.size(); ++i) {
      steps.push_back(
          reduce_scatter_step(buffers, outputs.at(i), cut(buffers.input(inputs[i])), o));
    }
    return start(std::move(buffers), o.asyncOp, in_turn(std::move(steps)));
  }

  Work alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_rows,
                     std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& o) override {
    Buffers buffers;
    auto sends = cut_rows(buffers.input(input), input, input_rows);
    auto receives = cut_rows(buffers.output(output), output, output_rows);
    return start(std::move(buffers), o.asyncOp,
                 exchange_step("all_to_all", std::move(sends), std::move(receives)));
  }

  Work alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& o) override {
    Buffers buffers;
    const Collective step =
        exchange_step("all_to_all", buffers.each(inputs, &Buffers::input, size_),
                      buffers.each(outputs, &Buffers::output, size_));
    return start(std::move(buffers), o.asyncOp, step);
  }

  Work gather(std::vector<Tensors>& outputs, Tensors& inputs,
              const c10d::GatherOptions& o) override {
    Buffers buffers;
    std::vector<Bytes> sends(size_);
    std::vector<Bytes> receives(size_);
    sends.at(o.rootRank) = buffers.input(only(inputs));
    if (o.rootRank == rank_) receives = buffers.each(outputs.at(0), &Buffers::output, size_);
    return start(std::move(buffers), o.asyncOp, exchange_step("gather", sends, receives));
  }

  Work scatter(Tensors& outputs, std::vector<Tensors>& inputs,
               const c10d::ScatterOptions& o) override {
    Buffers buffers;
    std::vector<Bytes> sends(size_);
    std::vector<Bytes> receives(size_);
    receives.at(o.rootRank) = buffers.output(only(outputs));
    if (o.rootRank == rank_) sends = buffers.each(inputs.at(0), &Buffers::input, size_);
    return start(std::move(buffers), o.asyncOp, exchange_step("scatter", sends, receives));
  }

  Work send(Tensors& tensors, int peer, int tag) override {
    return mail(only(tensors), /*outgoing=*/true, peer, tag);
  }
  Work recv(Tensors& tensors, int peer, int tag) override {
    return mail(only(tensors), /*outgoing=*/false, peer, tag);
  }

 private:
  using Collective = CollectiveQueue::Collective;

  static Collective in_turn(std::vector<Collective> steps) {
    return [steps = std::move(steps)](Segment& s) {
      for (const Collective& step : steps) step(s);
    };
  }

  static Collective all_gather_step(std::vector<Bytes> parts, Bytes mine) {
    require_sizes(parts, mine);
    return [parts = std::move(parts), mine](Segment& s) {
      share(s, "all_gather", std::ssize(mine), mine, parts);
    };
  }

  static Collective reduce_scatter_step(Buffers& buffers, const Tensor& output,
                                        std::vector<Bytes> parts,
                                        const c10d::ReduceScatterOptions& o) {
    const Bytes out = buffers.output(output);
    require_sizes(parts, out);
    return [reduction = reduction_for(o.reduceOp, output.scalar_type()), parts = std::move(parts),
            out](Segment& s) { mesh::reduce_scatter(s, reduction, parts, out); };
  }

  static Collective exchange_step(const char* name, std::vector<Bytes> sends,
                                  std::vector<Bytes> receives) {
    return [name, sends = std::move(sends), receives = std::move(receives)](Segment& s) {
      exchange(s, name, sends, receives);
    };
  }

  /// An equal part for each rank.
  std::vector<Bytes> cut(Bytes all) const {
    require(all.size() % size_ == 0, "a collective cannot cut ", all.size(), " bytes into ", size_,
            " parts.");
    std::vector<Bytes> parts;
    for (int m = 0; m < size_; ++m)
      parts.push_back(all.subspan(m * (all.size() / size_), all.size() / size_));
    return parts;
  }

  std::vector<Bytes> cut_rows(Bytes all, const Tensor& x, const std::vector<int64_t>& rows) const {
    c10d::checkSplitSizes(rows, x, size_);
    if (rows.empty()) return cut(all);
    const size_t row_bytes = all.size() / std::max<int64_t>(x.size(0), 1);
    std::vector<Bytes> parts;
    for (const int64_t count : rows) {
      require(count >= 0 && count * row_bytes <= all.size(), "all_to_all: a split cannot have ",
              count, " rows.");
      parts.push_back(all.first(count * row_bytes));
      all = all.subspan(count * row_bytes);
    }
    return parts;
  }

  Work start(Buffers buffers, bool in_background, Collective collective) {
    auto work = c10::make_intrusive<SharedWork>(segment_, std::move(buffers));
    queue_->submit(
        std::move(collective), [work](const auto& error) { work->end(error); }, !in_background);
    return work;
  }

  Work mail(const Tensor& x, bool outgoing, int peer, int tag) {
    require(peer >= 0 && peer < size_, "there is no rank ", peer, " in a group of ", size_, ".");
    Buffers buffers;
    const Bytes data = outgoing ? buffers.input(x) : buffers.output(x);
    auto work = c10::make_intrusive<SharedWork>(segment_, std::move(buffers));
    post_->submit({outgoing, peer, tag, data, [work](const auto& error) { work->end(error); }});
    return work;
  }

  std::shared_ptr<Segment> segment_;
  std::shared_ptr<CollectiveQueue> queue_ = std::make_shared<CollectiveQueue>(segment_);
  std::shared_ptr<Post> post_ = std::make_shared<Post>(segment_);
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> shared_backend(std::unique_ptr<SharedMemory> memory,
                                                 SegmentOptions options) {
  return c10::make_intrusive<SharedBackend>(
      std::make_shared<Segment>(std::move(memory), std::move(options)));
}

}  // namespace lambent::mesh
