#include "lambent/optim/optimizers.h"

#include <ATen/core/grad_mode.h>
#include <torch/serialize/input-archive.h>
#include <torch/serialize/output-archive.h>

#include "lambent/base/error.h"

namespace lambent::optim {
namespace {

constexpr int64_t kArchiveVersion = 1;

struct ParameterState : torch::optim::OptimizerCloneableParamState<ParameterState> {
  State state;
};

Rule rule_of(const torch::optim::OptimizerParamGroup& group) {
  const auto* options = dynamic_cast<const GroupOptions*>(&group.options());
  require(options != nullptr,
          "optimizer: a parameter group has another optimizer's options; make it with "
          "lambent::optim::group().");
  return options->rule;
}

template <class Value>
Value read(torch::serialize::InputArchive& archive, const std::string& key) {
  c10::IValue value;
  require(archive.try_read(key, value), "optimizer: the archive has no '", key,
          "'; it was saved from another kind of optimizer, or with other groups.");
  return value.to<Value>();
}

}  // namespace

GroupOptions::GroupOptions(const Rule& rule) : rule(rule) { check(rule); }

std::unique_ptr<torch::optim::OptimizerOptions> GroupOptions::clone() const {
  return std::make_unique<GroupOptions>(rule);
}

double GroupOptions::get_lr() const {
  Rule copy = rule;
  return learning_rate(copy);
}

void GroupOptions::set_lr(double lr) { learning_rate(rule) = lr; }

torch::optim::OptimizerParamGroup group(Tensors parameters, const Rule& rule) {
  return {std::move(parameters), std::make_unique<GroupOptions>(rule)};
}

Optimizer::Optimizer(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                     const Rule& defaults, double max_gradient_norm)
    : torch::optim::Optimizer(std::vector<torch::optim::OptimizerParamGroup>(),
                              std::make_unique<GroupOptions>(defaults)),
      max_gradient_norm_(max_gradient_norm) {
  for (const auto& group : groups) add_param_group(group);
}

void Optimizer::add_param_group(const torch::optim::OptimizerParamGroup& group) {
  const Rule rule =
      group.has_options() ? rule_of(group) : dynamic_cast<GroupOptions&>(defaults()).rule;
  torch::optim::Optimizer::add_param_group(group);
  param_groups_.back().set_options(std::make_unique<GroupOptions>(rule));
}

Tensor Optimizer::step(LossClosure closure) {
  Tensor loss;
  if (closure) {
    const at::AutoGradMode record(true);
    loss = closure();
  }
  std::vector<Rule> rules;
  rules.reserve(param_groups_.size());  // slots point into it
  std::vector<Slot> slots;
  for (const auto& group : param_groups_) {
    const Rule& rule = rules.emplace_back(rule_of(group));
    check(rule);
    for (const Tensor& weight : group.params()) {
      if (!weight.grad().defined()) continue;
      auto& entry = state_[weight.unsafeGetTensorImpl()];
      if (!entry) entry = std::make_unique<ParameterState>();
      State& state = dynamic_cast<ParameterState&>(*entry).state;
      state.prepare(rule, weight);
      slots.push_back({.rule = &rule, .weight = weight, .gradient = weight.grad(), .state = state});
    }
  }
  optim::step(slots, {.max_gradient_norm = max_gradient_norm_});
  return loss;
}

void Optimizer::save(torch::serialize::OutputArchive& archive) const {
  archive.write("lambent_version", c10::IValue(kArchiveVersion));
  archive.write("max_gradient_norm", c10::IValue(max_gradient_norm_));
  archive.write("groups", c10::IValue(static_cast<int64_t>(param_groups_.size())));
  for (size_t g = 0; g < param_groups_.size(); ++g) {
    Rule rule = rule_of(param_groups_[g]);
    const auto write_option = [&](const char* name, auto value) {
      archive.write(concat(g, "/", name), c10::IValue(value));
    };
    std::visit([&](auto& options) { options.fields(write_option); }, rule);
    const Tensors& weights = param_groups_[g].params();
    write_option("size", static_cast<int64_t>(weights.size()));
    for (size_t i = 0; i < weights.size(); ++i) {
      const auto entry = state_.find(weights[i].unsafeGetTensorImpl());
      if (entry == state_.end()) continue;
      State& state = dynamic_cast<ParameterState&>(*entry->second).state;
      state.fields(rule, [&](const char* name, const Tensor& value) {
        if (value.defined()) archive.write(concat(g, "/", i, "/", name), c10::IValue(value));
      });
    }
  }
}

void Optimizer::load(torch::serialize::InputArchive& archive) {
  require(read<int64_t>(archive, "lambent_version") <= kArchiveVersion,
          "optimizer: the archive comes from a newer Lambent; upgrade to load it.");
  require(read<int64_t>(archive, "groups") == std::ssize(param_groups_),
          "optimizer: the archive does not have this optimizer's ", param_groups_.size(),
          " groups.");
  // Nothing changes until all of it has been read.
  std::vector<Rule> rules;
  decltype(state_) states;
  for (size_t g = 0; g < param_groups_.size(); ++g) {
    Rule& rule = rules.emplace_back(rule_of(param_groups_[g]));
    const auto read_option = [&]<class Value>(const char* name, Value& value) {
      value = read<Value>(archive, concat(g, "/", name));
    };
    std::visit([&](auto& options) { options.fields(read_option); }, rule);
    const Tensors& weights = param_groups_[g].params();
    require(read<int64_t>(archive, concat(g, "/size")) == std::ssize(weights), "optimizer: group ",
            g, " of the archive does not have this group's ", weights.size(), " parameters.");
    for (size_t i = 0; i < weights.size(); ++i) {
      auto entry = std::make_unique<ParameterState>();
      entry->state.fields(rule, [&](const char* name, Tensor& value) {
        c10::IValue stored;
        if (archive.try_read(concat(g, "/", i, "/", name), stored)) value = stored.toTensor();
      });
      if (!entry->state.step.defined()) continue;
      entry->state.prepare(rule, weights[i]);
      states[weights[i].unsafeGetTensorImpl()] = std::move(entry);
    }
  }
  max_gradient_norm_ = read<double>(archive, "max_gradient_norm");
  state_ = std::move(states);
  for (size_t g = 0; g < rules.size(); ++g) {
    param_groups_[g].set_options(std::make_unique<GroupOptions>(rules[g]));
  }
}

}  // namespace lambent::optim
