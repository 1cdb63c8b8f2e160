#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lambent {

/// The config.json of a built-in model, which starts from random weights.
std::optional<std::string> preset_config(std::string_view name);

/// The name of the built-in video model, and of the clips that it trains on.
constexpr const char* kShapes = "shapes";
/// Its config.json, which diffusers opens as a Latte.
std::string shapes_config();

}  // namespace lambent
