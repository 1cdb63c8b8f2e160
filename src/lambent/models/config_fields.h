#pragma once

// For Lambent's own sources: what the readers of config.json share.

#include "lambent/base/json.h"

namespace lambent::models {

/// Positive. Without a fallback it is required.
inline int64_t size_of(const Fields& f, const std::string& key,
                       std::optional<int64_t> fallback = {}) {
  const int64_t value = fallback ? f.get(key, *fallback) : f.get<int64_t>(key);
  require(value > 0 && value <= INT32_MAX, f.source(), ": '", key, "' cannot be ", value, ".");
  return value;
}

/// Refuses a setting unless it is absent or has the value at which it does nothing.
inline void refuse(const Fields& f, const std::string& key, const Json& neutral = {}) {
  if (f.has(key) && f.raw(key) != neutral) {
    fail(f.source(), ": '", key, "': ", excerpt(f.raw(key)), " is not supported.");
  }
}

}  // namespace lambent::models
