#include "lambent/state/bucket.h"

namespace lambent {

Bucket::Bucket(int64_t size, const at::TensorOptions& compute, bool trains, Sharding sharding,
               Pager* pager)
    : sharding_(std::move(sharding)), pager_(pager), compute_type_(compute.dtype().toScalarType()) {
  const auto& [parts, replicas, stage, casts] = sharding_;
  if (replicas.alone() || !trains) sharding_.stage = 0;
  const BucketSizes sizes(size, parts.size(), replicas.size(), stage);
  size_ = sizes.whole;
  const int64_t offset = stage > 0 ? replicas.rank() * sizes.owned : 0;
  owned_ = {parts.rank() * sizes.part + offset, parts.rank() * sizes.part + offset + sizes.owned};
  const auto owned_of = [&](const Tensor& x) { return x.narrow(0, offset, sizes.owned); };
  const auto allocate = [&](int64_t count, at::ScalarType dtype, Pager::Kind kind) {
    return pager != nullptr ? pager->allocate(count, dtype, kind)
                            : pooled_empty({count}, compute.dtype(dtype));
  };

  const bool only_wide = casts && trains && !parts.alone() && pager == nullptr;
  part_ = allocate(sizes.part, only_wide ? at::kFloat : compute_type_, Pager::kWeights);
  if (!gathers()) whole_ = part_;
  weight = owned_of(part_);
  if (!trains) return;
  if (part_.scalar_type() != at::kFloat)
    copy = std::exchange(weight, allocate(sizes.owned, at::kFloat, Pager::kState));
  sums_ = allocate(sizes.sums, at::kFloat, Pager::kGradients);
  gradient = stage == 2 ? sums_ : owned_of(sums_);
  if (keeps_gradient()) target_ = sums_;
}

bool Bucket::drop_gradient() {
  if (!sums_.defined() || keeps_gradient() || pager_ != nullptr) return false;
  return static_cast<bool>(sums_.storage().set_data_ptr({nullptr, sums_.device()}));
}

void Bucket::restore_gradient() const {
  if (pager_ != nullptr || sums_.storage().data() != nullptr) return;
  const Tensor fresh = pooled_empty(sums_.sizes(), sums_.options());
  sums_.storage().set_data_ptr_noswap(fresh.storage().set_data_ptr({nullptr, fresh.device()}));
}

Pager::Pin Bucket::pin_gradient() const {
  restore_gradient();
  return Pager::pin(pager_, {gradient}, Pager::kWrite);
}

Transfer Bucket::publish() const {
  if (sharding_.stage == 0) return {};
  const Pager::Pin pin = Pager::pin(pager_, {part_}, Pager::kWrite);
  return sharding_.replicas.all_gather(part_, copy.defined() ? copy : weight,
                                       pager_ != nullptr ? Group::kNow : Group::kOverlap);
}

void Bucket::prefetch() {
  if (whole_.defined()) return;
  pager_ != nullptr ? pager_->prefetch({part_}) : start_gathering(part_);
}

void Bucket::start_gathering(const Tensor& kept) {
  const Tensor part = dense(kept, compute_type_);
  whole_ = sharding_.parts.alone() ? part : pooled_empty({size_}, part.options());
  gathering_ = sharding_.parts.all_gather(whole_, part, Group::kOverlap);
}

const Tensor& Bucket::acquire() {
  if (!whole_.defined()) start_gathering(pager_ != nullptr ? pager_->snapshot(part_) : part_);
  gathering_.wait();
  return whole_;
}

void Bucket::release() {
  gathering_.wait();
  if (gathers()) whole_.reset();
}

const Tensor& Bucket::gradient_target(bool first) {
  if (pager_ != nullptr && !first) pager_->prefetch({sums_});
  if (!target_.defined()) target_ = pooled_empty({size_}, sums_.options());
  return target_;
}

void Bucket::start_reduction(bool first, bool last) {
  if (!keeps_gradient()) {
    restore_gradient();
    Tensor x = std::exchange(target_, {});
    const auto scatter = [&](const Group& group) {
      const int64_t size = x.numel() / group.size();
      const Tensor part = first && size == sums_.numel() && pager_ == nullptr
                              ? sums_
                              : pooled_empty({size}, x.options());
      legs_.emplace_back([group, part, whole = std::exchange(x, part)] {
        return group.reduce_scatter(part, whole, Group::kOverlap);
      });
    };
    if (!sharding_.parts.alone()) scatter(sharding_.parts);
    if (sharding_.stage == 2) scatter(sharding_.replicas);
    if (!x.is_same(sums_)) {
      legs_.emplace_back([this, x, first] {
        const Pager::Pin pin =
            Pager::pin(pager_, {sums_}, first ? Pager::kOverwrite : Pager::kWrite);
        first ? sums_.copy_(x) : sums_.add_(x);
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
