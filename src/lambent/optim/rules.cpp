#include "lambent/optim/rules.h"

#include <string_view>

#include "lambent/base/error.h"

namespace lambent::optim {

void check(const Rule& rule) {
  const auto check_field = [](std::string_view name, double value) {
    require(value >= 0, name, " must be at least 0, not ", value, ".");
    const bool decays = name.starts_with("beta") || name == "momentum";
    require(!decays || value < 1, name, " must be below 1, not ", value, ".");
  };
  std::visit([&](auto options) { options.fields(check_field); }, rule);
  if (const auto* lamb = std::get_if<LAMBOptions>(&rule)) {
    require(lamb->min_trust <= lamb->max_trust, "min_trust (", lamb->min_trust,
            ") must not exceed max_trust (", lamb->max_trust, ").");
  }
}

bool adapts(const Rule& rule) {
  return std::visit([](const auto& options) { return options.adapt; }, rule);
}

double& learning_rate(Rule& rule) {
  return std::visit([](auto& options) -> double& { return options.lr; }, rule);
}

Rule for_vectors(Rule rule) {
  std::visit(
      [](auto& options) {
        options.adapt = false;
        options.weight_decay = 0;
      },
      rule);
  return rule;
}

}  // namespace lambent::optim
