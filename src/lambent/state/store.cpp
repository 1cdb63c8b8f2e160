#include "lambent/state/store.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "lambent/base/error.h"
#include "lambent/tensor/autograd.h"

namespace lambent {
namespace {

Group group_of(const Mesh& mesh, ShardingRule::Ranks ranks) {
  return std::array{Group(), mesh.rows, mesh.replicas, mesh.holders}[ranks];
}

}  // namespace

ShardingRule::ShardingRule(const Layout& layout, bool vectors, bool offloads) {
  if (vectors) {  // too small to be worth a gather each time that they are used
    std::tie(parts, replicas, stage) =
        std::tuple(kAlone, kHolders, layout.zero > 0 || layout.rows > 1 ? 1 : 0);
  } else if (layout.zero == 3) {
    std::tie(parts, replicas, stage) = std::tuple(kHolders, kAlone, 0);
  } else {
    std::tie(parts, replicas, stage) = std::tuple(kRows, kReplicas, offloads ? 2 : layout.zero);
  }
}

Tensor Parameter::acquire() const {
  if (store_ == nullptr) return {};
  const Store::Entry& entry = store_->entries_[index_];
  if (entry.borrowed.defined()) return entry.borrowed;
  if (store_->pulse && !entry.vector()) store_->pulse();
  Bucket& bucket = store_->bundles_.at(entry.bundle).bucket;
  if (bucket.gathers()) store_->move_to(entry.bundle);
  return entry.in(bucket.acquire());
}

bool Parameter::defers() const { return store_->deferred_ && !store_->entries_[index_].apart; }

void Parameter::add_gradient(const GradientWork& work) const {
  if (defers()) {
    store_->deferred_->emplace_back(*this, work);
  } else {
    store_->take_gradient(store_->entries_[index_], work);
  }
}

void Parameter::add_gradient(const Tensor& gradient) const {
  add_gradient([gradient](const Tensor& target, bool accumulate) {
    accumulate ? target.add_(gradient) : target.copy_(gradient);
  });
}

Parameter Parameter::for_head(bool tied) const {
  Store::Entry& entry = store_->entries_[index_];
  const bool stages = mesh().layout.pipeline > 1;
  entry.uses = tied && !stages ? 2 : 1;
  entry.apart = stages;
  entry.twin = tied && stages;
  entry.here = entry.here || mesh().last_stage();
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
  constexpr int64_t kMostElements = int64_t{1} << 40;
  require(tensor.rows <= kMostElements / std::max<int64_t>(tensor.columns, 1), tensor.name,
          " would have ", tensor.rows, " x ", tensor.columns, " elements; the limit is 2^40.");
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

Parameter Store::declare(const LogicalTensor& tensor) {
  return declare({{add_tensor(tensor), {mesh_.columns.part_of(tensor.rows), {0, tensor.columns}}}});
}

Parameter Store::declare(std::vector<Piece> pieces) {
  require(bundles_.empty(), "a parameter was declared after the store was allocated.");
  Entry entry{.shape = {0}, .here = here_};
  for (Piece& piece : pieces) {
    piece.offset = std::exchange(entry.size, entry.size + piece.box.size());
    entry.shape[0] += piece.box.rows.size();
  }
  if (!tensors_[pieces[0].tensor].vector) entry.shape.push_back(pieces[0].box.columns.size());
  entry.pieces = std::move(pieces);
  entries_.push_back(std::move(entry));
  return {*this, entries_.size() - 1};
}

Store::Outline Store::outline() const {
  // Large enough to hide a collective's latency, and small beside a rank's share of the model.
  int64_t total = 0;
  for (const Entry& entry : entries_) total += entry.here ? entry.size : 0;
  const int64_t capacity = std::clamp<int64_t>(total / 64, 1 << 12, 1 << 23);

  std::map<at::ScalarType, Outline::Array> vectors;
  std::vector<Outline::Array> arrays;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (!entry.here) continue;
    const Outline::Array fresh{0, compute_type(entry), entry.vector(), entry.twin};
    const bool joins = !arrays.empty() && arrays.back().elements + entry.size <= capacity &&
                       arrays.back().dtype == fresh.dtype && !entry.apart &&
                       !entries_[arrays.back().parameters[0]].apart;
    if (!entry.vector() && !joins) arrays.push_back(fresh);
    Outline::Array& array =
        entry.vector() ? vectors.try_emplace(fresh.dtype, fresh).first->second : arrays.back();
    array.elements += round_up(entry.size, 32);
    array.parameters.push_back(i);
  }
  for (const auto& [dtype, array] : vectors) arrays.push_back(array);
  return {arrays};
}

void Store::allocate() {
  if (!bundles_.empty()) return;
  for (const Outline::Array& array : outline().buckets) add_bundle(array);
}

at::ScalarType Store::compute_type(const Entry& entry) const {
  return tensors_[entry.pieces[0].tensor].dtype.value_or(entry.vector() ? at::kFloat
                                                                        : options_.dtype);
}

Store::Place Store::place_of(const Parameter& parameter) {
  const Entry& entry = entries_[parameter.index_];
  return {&bundles_.at(entry.bundle).bucket, {entry.offset, entry.offset + entry.size}};
}

void Store::add_bundle(const Outline::Array& array) {
  const std::vector<size_t>& entries = array.parameters;
  for (int64_t offset = 0; const size_t i : entries) {
    entries_[i].bundle = bundles_.size();
    entries_[i].offset = std::exchange(offset, offset + round_up(entries_[i].size, 32));
  }
  Pager* pager = array.vectors ? nullptr : options_.pager.get();
  const ShardingRule rule(mesh_.layout, array.vectors, pager != nullptr);
  bundles_.push_back({{array.elements,
                       at::device(options_.device).dtype(array.dtype),
                       options_.trains,
                       {group_of(mesh_, rule.parts), group_of(mesh_, rule.replicas), rule.stage,
                        options_.casts_on_gather && mesh_.layout.zero == 3},
                       pager},
                      entries});
  const Bucket& bucket = bundles_.back().bucket;
  for (const size_t i : entries) {
    for (Piece whole : entries_[i].pieces) {
      whole.offset += entries_[i].offset - bucket.owned().begin;
      for (const Piece& piece : whole.within(bucket.owned().size())) {
        const auto part = [&](const Tensor& x) { return x.defined() ? piece.in(x).flatten() : x; };
        holdings_.push_back({piece, part(bucket.weight), part(bucket.gradient), part(bucket.copy),
                             bucket.counted() && !(array.twin && mesh_.last_stage())});
      }
    }
  }
}

bool Store::splits_tensors() const {
  return !mesh_.world.alone() &&
         (mesh_.layout.zero > 0 || options_.pager || mesh_.replicas.size() < mesh_.world.size());
}

void Store::fill(const std::function<Tensor(const Piece&)>& values) {
  allocate();
  Pager::Pin held;  // until the next is pinned, since neighbours share their memory
  for (const Holding& holding : holdings_) {
    held = pin({holding.weight, holding.copy}, Pager::kWrite);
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
  const std::vector<size_t>& last = trails_[pass_];
  if (trail_.size() < last.size() && last[trail_.size() - 1] == bundle)
    bundles_[last[trail_.size()]].bucket.prefetch();
}

void Store::expect_gradients(int64_t passes) {
  passes_ = passes;
  completed_ = 0;
  for (Bundle& bundle : bundles_) {
    bundle.passes = 0;
    await_gradients(bundle);
  }
}

void Store::await_gradients(Bundle& bundle) {
  bundle.missing = 0;
  for (const size_t i : bundle.entries) {
    entries_[i].given = 0;
    bundle.missing += entries_[i].uses;
  }
}

void Store::begin(Pass pass, bool defers) {
  pass_ = pass;
  if (defers) deferred_.emplace();
}

void Store::take_gradient(Entry& entry, const GradientWork& work) {
  Bundle& bundle = bundles_[entry.bundle];
  require(bundle.passes < passes_ && entry.given < entry.uses, "a gradient came for ",
          tensors_[entry.pieces[0].tensor].name,
          " outside a training pass, or more often than its weight is tied.");
  const bool kept = bundle.bucket.keeps_gradient() && bundle.passes > 0;
  work(entry.in(bundle.bucket.gradient_target(bundle.passes == 0)), entry.given++ > 0 || kept);
  if (--bundle.missing == 0) reduce(bundle);
}

void Store::reduce(Bundle& bundle) {
  // Those that hold a whole gradient move on first, so that there are never more than two.
  std::erase_if(reducing_, [](Bucket* earlier) {
    return !earlier->keeps_gradient() && !earlier->advance_reduction();
  });
  ++bundle.passes;
  bundle.bucket.start_reduction(bundle.passes == 1, bundle.passes == passes_);
  reducing_.push_back(&bundle.bucket);
  await_gradients(bundle);
}

Store::Deferred Store::end() {
  trails_[pass_] = std::exchange(trail_, {});
  for (Bundle& bundle : bundles_) bundle.bucket.release();
  return std::exchange(deferred_, std::nullopt).value_or(Deferred());
}

void Store::complete_gradients(Deferred deferred) {
  const at::NoGradGuard no_grad;
  for (auto& [parameter, work] : deferred)
    take_gradient(entries_[parameter.index_], std::exchange(work, nullptr));
  for (Entry& entry : entries_) {
    while (entry.here && bundles_[entry.bundle].passes == completed_ && entry.given < entry.uses) {
      take_gradient(entry, [](const Tensor& target, bool accumulate) {  // the pass did not use it
        if (!accumulate) target.zero_();
      });
    }
  }
  finish_reductions();
  if (++completed_ < passes_) return;
  for (const Entry& entry : entries_) {
    if (!entry.twin || !entry.here) continue;
    const Bucket& bucket = bundles_[entry.bundle].bucket;
    const Pager::Pin held = bucket.pin_gradient();
    mesh_.ends.all_reduce(bucket.gradient);
  }
}

void Store::finish_reductions() {
  while (!reducing_.empty())
    std::erase_if(reducing_, [](Bucket* bucket) { return !bucket->advance_reduction(); });
}

void Store::abandon() {
  finish_reductions();
  end();
  trails_[pass_].clear();
}

}  // namespace lambent
