#include "lambent/engine/booster.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>

#include <cmath>

#include "lambent/base/error.h"
#include "lambent/base/random.h"
#include "lambent/engine/checkpoint.h"

namespace lambent {
namespace {

at::Device device_of(const std::vector<ModelParameter>& parameters) {
  require(std::ranges::any_of(parameters, [](const auto& p) { return p.group.has_value(); }),
          "boost: the optimizer has no parameter that requires a gradient.");
  return parameters[0].tensor.device();
}

void check_ranks_agree(const std::vector<ModelParameter>& parameters, const BoostOptions& options,
                       const Group& host) {
  Key summary = Key(options.zero).at(options.bf16 ? 1 : 0);
  for (const auto& [name, tensor, group] : parameters)
    summary = summary.at(concat(name, tensor.dtype(), tensor.sizes(), group.value_or(SIZE_MAX)));
  const auto other = host.first_to_differ(summary.bits());
  require(!other, "boost: ranks 0 and ", other.value_or(0),
          " differ in their parameters, groups or options; give all the same.");
}

/// The same memory under a storage of its own, or savers would take its neighbours for ties.
Tensor apart(const Tensor& flat, at::IntArrayRef sizes) {
  return at::from_blob(flat.data_ptr(), sizes, [flat](void* /*data*/) {}, flat.options());
}

}  // namespace

Booster::Booster(std::vector<ModelParameter> parameters, const std::vector<optim::Rule>& groups,
                 const BoostOptions& options, const Cluster& cluster, const Group& host)
    : trained_({.device = device_of(parameters), .pager = options.pager, .casts_on_gather = true},
               {cluster, {.data = cluster.world.size(), .zero = options.zero}}),
      frozen_({.device = trained_.options().device, .trains = false, .pager = options.pager},
              trained_.mesh()),
      broker_(
          host, [this](size_t i) { return !members_[by_weight_[i]].tensor.grad().defined(); },
          [this](size_t i) {
            const Member& member = members_[by_weight_[i]];
            member.tensor.mutable_grad() = member.stand_in;
          }) {
  const at::NoGradGuard no_grad;
  check_ranks_agree(parameters, options, host);
  std::vector<optim::Rule> rules;
  for (ModelParameter& p : parameters) {
    const Tensor& x = p.tensor;
    require(x.device() == trained_.options().device && !x.is_meta(), "boost: ", p.name, " is on ",
            x.device(), "; put the whole model on this rank's device first.");
    require(!p.group || (x.is_floating_point() && x.element_size() <= 4), "boost: ", p.name, " is ",
            x.dtype(), "; it trains fp32, bf16 and fp16 parameters.");
    if (p.group) rules.push_back(groups.at(*p.group));
    members_.push_back({std::move(p)});
  }
  move_into_stores(options);
  updater_.emplace(trained_, std::move(rules));
  if (options.pager) options.pager->keep_resident(options.resident_bytes);
}

void Booster::move_into_stores(const BoostOptions& options) {
  const Group& world = trained_.mesh().world;
  std::vector<Parameter> handles;
  std::map<Store*, Tensors> values;
  for (Member& m : members_) {
    const Tensor& x = m.tensor;
    world.copy_from_first(x);
    const bool fits = x.is_floating_point() && x.element_size() <= 4 && x.element_size() > 1;
    m.sharded = options.zero == 3 && (!world.alone() || options.pager) && x.dim() > 1 && fits &&
                x.numel() > 0 && (m.group || !x.requires_grad());
    if (!m.group && !m.sharded) continue;
    m.store = m.group ? &trained_ : &frozen_;
    m.tensor_index = m.store->tensors().size();
    m.weight_index = handles.size();
    by_weight_.push_back(&m - members_.data());
    const bool narrowed = m.group && m.sharded && options.bf16 && x.scalar_type() == at::kFloat;
    const int64_t rows = x.dim() > 1 ? x.size(0) : x.numel();
    handles.push_back(m.store->declare({.name = m.name,
                                        .rows = rows,
                                        .columns = x.numel() / rows,
                                        .vector = x.dim() < 2,
                                        .shape = x.sizes().vec(),
                                        .dtype = narrowed ? at::kBFloat16 : x.scalar_type()}));
    values[m.store].push_back(m.store->tensors().back().from_checkpoint(x.detach()));
  }
  for (const auto& [store, whole] : values) {
    store->fill([&](const Piece& piece) { return piece.box.of(whole[piece.tensor]); });
  }
  for (Store* store : {&trained_, &frozen_}) assemblers_.emplace(store, *store);

  for (const size_t index : by_weight_) {
    Member& m = members_[index];
    broker_.add(m.store->place_of(handles[m.weight_index]), m.group.has_value());
    for (size_t i = 0; i < m.store->holdings().size(); ++i) {
      if (m.store->holdings()[i].piece.tensor == m.tensor_index) m.holdings.push_back(i);
    }
    const auto type = m.tensor.options().dtype(m.store->tensors()[m.tensor_index].dtype);
    m.view = m.sharded ? at::full({}, NAN, type).expand(m.tensor.sizes()) : fetch(index);
    m.tensor.mutable_grad().reset();
    m.tensor.set_data(m.view);
  }
}

Tensor Booster::fetch(size_t parameter) {
  const Member& m = members_[parameter];
  return apart(broker_.fetch(m.weight_index), m.tensor.sizes());
}

void Booster::set_stand_in(size_t parameter, Tensor stand_in) {
  members_[parameter].stand_in = std::move(stand_in);
}

void Booster::adopt_gradient(size_t parameter) {
  const Member& m = members_[parameter];
  if (!m.group || !m.tensor.grad().defined() || m.tensor.grad().is_same(m.stand_in)) return;
  add_gradient(parameter, std::exchange(m.tensor.mutable_grad(), Tensor()));
}

void Booster::add_gradient(size_t parameter, const Tensor& gradient) {
  const at::NoGradGuard no_grad;
  const Member& m = members_[parameter];
  summed_ = false;
  broker_.add_gradient(m.weight_index, gradient.is_sparse() ? gradient.to_dense() : gradient);
}

void Booster::zero_gradient(size_t parameter) {
  summed_ = false;
  broker_.zero_gradient(members_[parameter].weight_index);
}

void Booster::sum_gradients(bool for_step) {
  for (size_t i = 0; i < members_.size(); ++i) adopt_gradient(i);
  const bool uneven = broker_.sum_gradients(for_step);
  require(for_step || !uneven,
          "boost: the ranks ran different numbers of backward passes, so their .grad cannot be "
          "read or clipped; pass clip= to boost instead.");
  summed_ = true;
  square_sums_.reset();
}

Tensor Booster::gradient_norm(size_t parameter) {
  if (!summed_) sum_gradients();
  const Group& world = trained_.mesh().world;
  if (!square_sums_.defined()) world.all_reduce(square_sums_ = updater_->square_sums());
  const auto index = static_cast<int64_t>(members_[parameter].tensor_index);
  return (square_sums_[index].sqrt() / world.size()).to(at::kFloat);
}

void Booster::scale_gradient(size_t parameter, const Tensor& factor) {
  if (!summed_) sum_gradients();
  square_sums_.reset();
  for (const size_t i : members_[parameter].holdings) {
    const Tensor& gradient = trained_.holdings()[i].gradient;
    const Pager::Pin pin = trained_.pin({gradient}, Pager::kWrite);
    gradient.mul_(factor);
  }
}

void Booster::notice_writes(const Member& m) {
  if (m.store == nullptr || m.sharded) return;
  if (m.tensor.const_data_ptr() != m.view.const_data_ptr()) {
    require(m.tensor.sizes() == m.view.sizes() && m.tensor.options().type_equal(m.view.options()),
            "boost: ", m.name, " has changed its shape, type or device; do that before boost().");
    m.tensor.set_data(m.view.copy_(m.tensor));
  }
  for (const size_t i : m.holdings) {
    Store::Holding h = trained_.holdings()[i];
    if (!h.copy.defined()) continue;
    const Tensor unchanged = pooled_copy(h.weight, h.copy.scalar_type()) == h.copy;
    at::where_out(h.weight, unchanged, h.weight, pooled_copy(h.copy, at::kFloat));
  }
}

Tensor Booster::step(const std::vector<optim::Rule>& groups, double clip) {
  const at::NoGradGuard no_grad;
  sum_gradients(/*for_step=*/true);
  std::vector<bool> active;
  for (const Member& m : members_) {
    if (!m.group) continue;
    notice_writes(m);
    updater_->rule(m.tensor_index) = groups.at(*m.group);
    active.push_back(broker_.has_gradient(m.weight_index));
  }
  const Group& world = trained_.mesh().world;
  const Tensor squares = updater_->square_sums().sum();
  world.all_reduce(squares);
  const Tensor norm = squares.sqrt() / world.size();
  const Tensor scale = clip > 0 ? optim::clipping_factor(norm, clip) : norm.new_ones({});
  updater_->step({.gradient_scale = scale / world.size()}, active);
  summed_ = false;
  return norm.to(at::kFloat);
}

std::vector<std::string> Booster::state_names() {
  std::vector<std::string> names;
  for (const auto& [name, values] : updater_->state()) names.push_back(name);
  return names;
}

Tensors Booster::values_of(const Store& store, const std::string& kind) {
  if (kind != "weight" && kind != "gradient") return updater_->state().at(kind);
  return assemblers_.at(&store).field(kind == "weight" ? &Store::Holding::weight
                                                       : &Store::Holding::gradient);
}

Tensor Booster::whole(size_t parameter, const std::string& kind) {
  const at::NoGradGuard no_grad;
  const Member& m = members_[parameter];
  if (kind == "gradient" && !summed_) sum_gradients();
  broker_.wait();
  const Tensor value = assemblers_.at(m.store)
                           .everywhere(m.tensor_index, values_of(*m.store, kind))
                           .view(m.tensor.sizes());
  return kind == "gradient" ? value / trained_.mesh().world.size() : value;
}

void Booster::assign(size_t parameter, const std::string& kind, const Tensor& value) {
  const at::NoGradGuard no_grad;
  const Member& m = members_[parameter];
  require(value.sizes() == m.tensor.sizes(), "boost: the ", kind, " of ", m.name,
          " must have the shape ", m.tensor.sizes(), ", not ", value.sizes(), ".");
  if (kind == "weight") broker_.wait();  // drops what was gathered
  const Tensor source = m.store->tensors()[m.tensor_index].from_checkpoint(value);
  const Tensors targets = values_of(*m.store, kind);
  for (const size_t i : m.holdings) {
    const Store::Holding& h = m.store->holdings()[i];
    const Pager::Pin pin =
        m.store->pin({targets[i], kind == "weight" ? h.copy : Tensor()}, Pager::kWrite);
    targets[i].copy_(h.piece.box.of(source).flatten());
    if (kind == "weight" && h.copy.defined()) h.copy.copy_(h.weight);
  }
}

void Booster::save(const Path& folder, const std::string& run,
                   const std::function<void(Path)>& more) {
  const at::NoGradGuard no_grad;
  for (const Member& m : members_) notice_writes(m);
  broker_.wait();
  save_checkpoint(folder, trained_, *updater_, run, more);
}

void Booster::load(const Path& folder) {
  const at::NoGradGuard no_grad;
  for (const Member& m : members_) notice_writes(m);
  broker_.wait();
  load_checkpoint(folder, trained_, *updater_);
}

}  // namespace lambent
