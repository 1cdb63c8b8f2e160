#pragma once

// The update rules and their options. Norms are L2, over one whole logical tensor.

#include <limits>
#include <variant>

namespace lambent::optim {

/// m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2
/// u = m^ / (sqrt(v^) + eps) + weight_decay w, with m^ and v^ corrected for their start at zero
/// w -= lr r u, where r = |w| / |u|, or 1 if either norm is 0
struct LAMBOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0.01;
  bool adapt = true;  ///< otherwise r = 1
  bool bias_correction = true;
  bool grad_averaging = true;   ///< otherwise m = beta1 m + g
  bool decoupled_decay = true;  ///< otherwise the decay is added to g, not to u
  double min_trust = 0;
  double max_trust = std::numeric_limits<double>::infinity();

  bool operator==(const LAMBOptions&) const = default;

  void fields(auto&& visit) {
    visit("lr", lr);
    visit("beta1", beta1);
    visit("beta2", beta2);
    visit("eps", eps);
    visit("weight_decay", weight_decay);
    visit("adapt", adapt);
    visit("bias_correction", bias_correction);
    visit("grad_averaging", grad_averaging);
    visit("decoupled_decay", decoupled_decay);
    visit("min_trust", min_trust);
    visit("max_trust", max_trust);
  }
};

/// r = trust_coefficient |w| / (|g| + weight_decay |w| + eps), or 1 if either norm is 0
/// b = momentum b + lr r (g + weight_decay w);  w -= b
struct LARSOptions {
  double lr = 1;
  double momentum = 0.9;
  double weight_decay = 0;
  double trust_coefficient = 0.001;
  double eps = 0;
  bool adapt = true;  ///< otherwise r = 1
  bool nesterov = false;
  bool lr_in_momentum = true;  ///< otherwise w -= lr b, which differs when lr changes
  bool decay_in_norm = false;  ///< divide by |g + weight_decay w| instead

  bool operator==(const LARSOptions&) const = default;

  void fields(auto&& visit) {
    visit("lr", lr);
    visit("momentum", momentum);
    visit("weight_decay", weight_decay);
    visit("trust_coefficient", trust_coefficient);
    visit("eps", eps);
    visit("adapt", adapt);
    visit("nesterov", nesterov);
    visit("lr_in_momentum", lr_in_momentum);
    visit("decay_in_norm", decay_in_norm);
  }
};

using Rule = std::variant<LAMBOptions, LARSOptions>;

/// torch's AdamW: LAMB without the ratio.
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;

  operator Rule() const {  // NOLINT(*-explicit-*)
    return LAMBOptions{lr, beta1, beta2, eps, weight_decay, /*adapt=*/false};
  }
};

/// torch's SGD with momentum: LARS without the ratio.
struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0.9;
  double weight_decay = 0;
  bool nesterov = false;

  operator Rule() const {  // NOLINT(*-explicit-*)
    return LARSOptions{.lr = lr,
                       .momentum = momentum,
                       .weight_decay = weight_decay,
                       .adapt = false,
                       .nesterov = nesterov,
                       .lr_in_momentum = false};
  }
};

/// Throws, naming the option, if one is out of range.
void check(const Rule& rule);

bool adapts(const Rule& rule);
double& learning_rate(Rule& rule);

/// The rule for biases and norm weights: no decay and no ratio.
Rule for_vectors(Rule rule);

}  // namespace lambent::optim
