#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lambent {

/// The config.json of a built-in model, which starts from random weights.
std::optional<std::string> preset_config(std::string_view name);

}  // namespace lambent
