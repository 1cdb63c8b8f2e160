#include "lambent/state/bucket.h"

namespace lambent {

Bucket::Bucket(int64_t size, const at::TensorOptions& compute, bool trains, Sharding sharding)
    : size_(round_up(size, 32 * sharding.parts.size() * sharding.replicas.size())),
      sharding_(std::move(sharding)) {
  const auto& [parts, replicas, stage] = sharding_;
  if (replicas.alone() || !trains) sharding_.stage = 0;
  const Range part = even_part(size_, parts.size(), parts.rank());
  const Range own =
      stage > 0 ? even_part(part.size(), replicas.size(), replicas.rank()) : Range{0, part.size()};
  owned_ = {part.begin + own.begin, part.begin + own.end};
  const auto owned_of = [&](const Tensor& x) { return x.slice(0, own.begin, own.end); };

  part_ = pooled_empty({part.size()}, compute);
  if (!gathers()) whole_ = part_;
  weight = owned_of(part_);
  if (!trains) return;
  const auto fp32 = compute.dtype(at::kFloat);
  if (part_.scalar_type() != at::kFloat)
    copy = std::exchange(weight, pooled_empty({own.size()}, fp32));
  sums_ = pooled_empty({stage == 2 ? own.size() : part.size()}, fp32);
  gradient = stage == 2 ? sums_ : owned_of(sums_);
  if (keeps_gradient()) target_ = sums_;
}

Transfer Bucket::publish() const {
  if (sharding_.stage == 0) return {};
  return sharding_.replicas.all_gather(part_, copy.defined() ? copy : weight, Group::kOverlap);
}

void Bucket::prefetch() {
  if (whole_.defined()) return;
  whole_ = pooled_empty({size_}, part_.options());
  gathering_ = sharding_.parts.all_gather(whole_, part_, Group::kOverlap);
}

const Tensor& Bucket::acquire() {
  prefetch();
  gathering_.wait();
  return whole_;
}

void Bucket::release() {
  gathering_.wait();
  if (gathers()) whole_.reset();
}

const Tensor& Bucket::gradient_target() {
  if (!target_.defined()) target_ = pooled_empty({size_}, sums_.options());
  return target_;
}

void Bucket::start_reduction(bool first, bool last) {
  if (!keeps_gradient()) {
    Tensor x = std::exchange(target_, {});
    const auto scatter = [&](const Group& group) {
      const int64_t size = x.numel() / group.size();
      const Tensor part =
          first && size == sums_.numel() ? sums_ : pooled_empty({size}, x.options());
      legs_.emplace_back([group, part, whole = std::exchange(x, part)] {
        return group.reduce_scatter(part, whole, Group::kOverlap);
      });
    };
    if (gathers()) scatter(sharding_.parts);
    if (sharding_.stage == 2) scatter(sharding_.replicas);
    if (!first) {
      legs_.emplace_back([sums = sums_, x] {
        sums.add_(x);
        return Transfer();
      });
    }
  }
  if (last && sharding_.stage < 2) {
    legs_.emplace_back([this] {
      const Group& replicas = sharding_.replicas;
      return sharding_.stage == 0 ? replicas.all_reduce(sums_, Group::kOverlap)
                                  : replicas.reduce_scatter(gradient, sums_, Group::kOverlap);
    });
  }
  advance_reduction();
}

void Bucket::count_sum_once() {
  const Range kept = counted() ? owned_ : Range{};
  sums_.slice(0, 0, kept.begin).zero_();
  sums_.slice(0, kept.end).zero_();
}

bool Bucket::advance_reduction() {
  leg_.wait();
  if (legs_.empty()) return false;
  leg_ = legs_.front()();
  legs_.pop_front();
  return true;
}

}  // namespace lambent
