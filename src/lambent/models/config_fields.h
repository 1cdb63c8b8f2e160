#pragma once

// For Lambent's own sources: what the readers of config.json share.

#include "lambent/base/json.h"

namespace lambent::models {

/// Positive, and within a limit far above real models', so that no product of sizes overflows and
/// no list of layers takes long to make. Without a fallback it is required.
int64_t size_of(const Fields& f, const std::string& key, std::optional<int64_t> fallback = {});

/// A list of `count` such sizes.
std::vector<int64_t> sizes_of(const Fields& f, const std::string& key, size_t count);

/// Refuses a setting unless it is absent or has the value at which it does nothing.
inline void refuse(const Fields& f, const std::string& key, const Json& neutral = {}) {
  if (f.has(key) && f.raw(key) != neutral) {
    fail(f.source(), ": '", key, "': ", excerpt(f.raw(key)), " is not supported.");
  }
}

}  // namespace lambent::models
