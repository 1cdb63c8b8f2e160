#include "lambent/state/store.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>

#include "lambent/base/error.h"
#include "lambent/tensor/autograd.h"

namespace lambent {
namespace {

Sharding sharding_for(const Mesh& mesh, bool vectors) {
  const int64_t zero = mesh.layout.zero;
  // Vectors are too small to be worth a gather each time that they are used.
  if (vectors) return {.replicas = mesh.holders, .stage = zero > 0 || !mesh.rows.alone() ? 1 : 0};
  if (zero == 3) return {.parts = mesh.holders};
  return {mesh.rows, mesh.replicas, zero};
}

}  // namespace

Tensor Parameter::acquire() const {
  if (store_ == nullptr) return {};
  const Store::Entry& entry = store_->entries_[index_];
  if (entry.borrowed.defined()) return entry.borrowed;
  if (store_->pulse && !entry.vector()) store_->pulse();
  Bucket& bucket = store_->bundles_.at(entry.bundle).bucket;
  if (bucket.gathers()) store_->move_to(entry.bundle);
  return entry.in(bucket.acquire());
}

void Parameter::add_gradient(const GradientWork& work) const {
  Store::Entry& entry = store_->entries_[index_];
  Store::Bundle& bundle = store_->bundles_[entry.bundle];
  require(store_->pass_.trains && entry.given < entry.uses, "a gradient came for ",
          store_->tensors_[entry.pieces[0].tensor].name,
          " outside a training pass, or more often than its weight is tied.");
  const bool kept = bundle.bucket.keeps_gradient() && !store_->pass_.first;
  work(entry.in(bundle.bucket.gradient_target()), entry.given++ > 0 || kept);
  if (--bundle.missing == 0) store_->reduce(bundle.bucket);
}

void Parameter::add_gradient(const Tensor& gradient) const {
  add_gradient([&](const Tensor& target, bool accumulate) {
    accumulate ? target.add_(gradient) : target.copy_(gradient);
  });
}

Parameter Parameter::tied() const {
  ++store_->entries_[index_].uses;
  return *this;
}

Tensor Parameter::tracked() const {
  if (store_ == nullptr) return {};
  const auto backward = [*this](const Tensors& /*saved*/, const Tensors& given) {
    add_gradient(given[0]);
    return Tensors{};
  };
  return ops::attach_backward({anchor()}, {acquire().detach()}, {}, backward)[0];
}

const Tensor& Parameter::anchor() const { return store_->anchor_; }

const Mesh& Parameter::mesh() const { return store_->mesh_; }

Store::Store(const Options& options, Mesh mesh)
    : options_(options),
      mesh_(std::move(mesh)),
      anchor_(at::zeros({}, options.device).requires_grad_(options.trains)) {}

size_t Store::add_tensor(LogicalTensor tensor) {
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

Parameter Store::declare(const LogicalTensor& tensor) {
  return declare({{add_tensor(tensor), {mesh_.columns.part_of(tensor.rows), {0, tensor.columns}}}});
}

Parameter Store::declare(std::vector<Piece> pieces) {
  require(bundles_.empty(), "a parameter was declared after the store was allocated.");
  Entry entry{.shape = {0}};
  for (Piece& piece : pieces) {
    piece.offset = std::exchange(entry.size, entry.size + piece.box.size());
    entry.shape[0] += piece.box.rows.size();
  }
  if (!tensors_[pieces[0].tensor].vector) entry.shape.push_back(pieces[0].box.columns.size());
  entry.pieces = std::move(pieces);
  entries_.push_back(std::move(entry));
  return {*this, entries_.size() - 1};
}

void Store::allocate() {
  if (!bundles_.empty()) return;
  // Large enough to hide a collective's latency, and small beside a rank's share of the model.
  int64_t total = 0;
  for (const Entry& entry : entries_) total += entry.size;
  const int64_t capacity = std::clamp<int64_t>(total / 64, 1 << 12, 1 << 23);

  std::map<at::ScalarType, std::vector<size_t>> vectors;
  std::vector<size_t> matrices;
  int64_t filled = 0;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const at::ScalarType dtype = compute_type(entries_[i]);
    if (entries_[i].vector()) {
      vectors[dtype].push_back(i);
      continue;
    }
    if (filled + entries_[i].size > capacity ||
        (!matrices.empty() && dtype != compute_type(entries_[matrices[0]]))) {
      add_bundle(std::exchange(matrices, {}));
      filled = 0;
    }
    matrices.push_back(i);
    filled += entries_[i].size;
  }
  add_bundle(std::move(matrices));
  for (const auto& [dtype, entries] : vectors) add_bundle(entries);
}

at::ScalarType Store::compute_type(const Entry& entry) const {
  return tensors_[entry.pieces[0].tensor].dtype.value_or(entry.vector() ? at::kFloat
                                                                        : options_.dtype);
}

Store::Place Store::place_of(const Parameter& parameter) {
  const Entry& entry = entries_[parameter.index_];
  return {&bundles_.at(entry.bundle).bucket, {entry.offset, entry.offset + entry.size}};
}

void Store::add_bundle(std::vector<size_t> entries) {
  if (entries.empty()) return;
  int64_t size = 0;
  for (const size_t i : entries) {
    entries_[i].bundle = bundles_.size();
    entries_[i].offset = std::exchange(size, size + round_up(entries_[i].size, 32));
  }
  const bool vectors = entries_[entries[0]].vector();
  const auto compute = at::device(options_.device).dtype(compute_type(entries_[entries[0]]));
  bundles_.push_back({{size, compute, options_.trains, sharding_for(mesh_, vectors)}, entries});

  const Bucket& bucket = bundles_.back().bucket;
  for (const size_t i : entries) {
    for (Piece whole : entries_[i].pieces) {
      whole.offset += entries_[i].offset - bucket.owned().begin;
      for (const Piece& piece : whole.within(bucket.owned().size())) {
        const auto part = [&](const Tensor& x) { return x.defined() ? piece.in(x).flatten() : x; };
        holdings_.push_back({piece, part(bucket.weight), part(bucket.gradient), part(bucket.copy),
                             bucket.counted()});
      }
    }
  }
}

bool Store::splits_tensors() const {
  return !mesh_.world.alone() &&
         (mesh_.layout.zero > 0 || mesh_.replicas.size() < mesh_.world.size());
}

void Store::fill(const std::function<Tensor(const Piece&)>& values) {
  allocate();
  for (const Holding& holding : holdings_) {
    const Tensor source = values(holding.piece);
    holding.weight.view(source.sizes()).copy_(source);
    if (holding.copy.defined()) holding.copy.copy_(holding.weight);
  }
  publish();
}

void Store::borrow(const Tensors& values) {
  for (Entry& entry : entries_) {
    const Tensor& value = values[entry.pieces[0].tensor];
    require(!options_.trains && value.numel() == entry.size,
            "a store can borrow only whole tensors, for inference.");
    entry.borrowed = value.detach().reshape(entry.shape);
  }
}

void Store::publish() {
  std::vector<Transfer> transfers;
  for (const Bundle& bundle : bundles_) transfers.push_back(bundle.bucket.publish());
  for (Transfer& transfer : transfers) transfer.wait();
}

void Store::move_to(size_t bundle) {
  if (!trail_.empty() && trail_.back() == bundle) return;
  if (!trail_.empty()) bundles_[trail_.back()].bucket.release();
  trail_.push_back(bundle);
  bundles_[bundle].bucket.prefetch();
  const std::vector<size_t>& last = trails_[pass_.trains ? 1 : 0];
  if (trail_.size() < last.size() && last[trail_.size() - 1] == bundle)
    bundles_[last[trail_.size()]].bucket.prefetch();
}

void Store::begin(const Pass& pass) {
  pass_ = pass;
  for (Bundle& bundle : bundles_) bundle.missing = 0;
  for (Entry& entry : entries_) {
    entry.given = 0;
    bundles_.at(entry.bundle).missing += pass.trains ? entry.uses : 0;
  }
}

void Store::reduce(Bucket& bucket) {
  // Those that hold a whole gradient move on first, so that there are never more than two.
  std::erase_if(reducing_, [](Bucket* earlier) {
    return !earlier->keeps_gradient() && !earlier->advance_reduction();
  });
  bucket.start_reduction(pass_.first, pass_.last);
  reducing_.push_back(&bucket);
}

void Store::end() {
  for (size_t i = 0; i < entries_.size() && pass_.trains; ++i) {
    while (entries_[i].given < entries_[i].uses) {  // the pass did not use it
      Parameter(*this, i).add_gradient([](const Tensor& target, bool accumulate) {
        if (!accumulate) target.zero_();
      });
    }
  }
  trails_[pass_.trains ? 1 : 0] = trail_;
  abandon();
}

void Store::abandon() {
  while (!reducing_.empty())
    std::erase_if(reducing_, [](Bucket* bucket) { return !bucket->advance_reduction(); });
  for (Bundle& bundle : bundles_) bundle.bucket.release();
  trail_.clear();
  pass_ = {};
}

}  // namespace lambent
