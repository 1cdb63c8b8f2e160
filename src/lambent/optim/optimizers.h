#pragma once

// LAMB, LARS, AdamW and SGD for LibTorch programs:
//
//   lambent::optim::LAMB optimizer(model->parameters(), {.lr = 2e-3});
//   optimizer.add_param_group(lambent::optim::group(biases, LAMBOptions{.adapt = false}));

#include <torch/optim/optimizer.h>

#include "lambent/optim/step.h"

namespace lambent::optim {

/// A parameter group's options, as torch's schedulers and archives see them.
class GroupOptions : public torch::optim::OptimizerOptions {
 public:
  explicit GroupOptions(const Rule& rule);

  std::unique_ptr<OptimizerOptions> clone() const override;
  double get_lr() const override;
  void set_lr(double lr) override;

  Rule rule;
};

torch::optim::OptimizerParamGroup group(Tensors parameters, const Rule& rule);

class Optimizer : public torch::optim::Optimizer {
 public:
  /// Gradients are clipped to `max_gradient_norm` over all groups, unless that is 0.
  Optimizer(const std::vector<torch::optim::OptimizerParamGroup>& groups, const Rule& defaults,
            double max_gradient_norm);

  /// Hides LibTorch's, which replaces options of a type that it does not know by the defaults.
  void add_param_group(const torch::optim::OptimizerParamGroup& group);  // NOLINT(*-shadowing-*)

  Tensor step(LossClosure closure = nullptr) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 private:
  double max_gradient_norm_;
};

template <class Options>
class OptimizerWith : public Optimizer {
 public:
  explicit OptimizerWith(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                         const Options& options = {}, double max_gradient_norm = 0)
      : Optimizer(groups, options, max_gradient_norm) {}
  explicit OptimizerWith(Tensors parameters, const Options& options = {},
                         double max_gradient_norm = 0)
      : Optimizer({group(std::move(parameters), options)}, options, max_gradient_norm) {}
};

using LAMB = OptimizerWith<LAMBOptions>;
using LARS = OptimizerWith<LARSOptions>;
using AdamW = OptimizerWith<AdamWOptions>;
using SGD = OptimizerWith<SGDOptions>;

}  // namespace lambent::optim
