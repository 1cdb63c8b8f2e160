#include "lambent/models/config_fields.h"

namespace lambent::models {
namespace {

int64_t limit_for(const std::string& key) {
  const auto mentions = [&](const char* word) { return key.find(word) != std::string::npos; };
  if (mentions("position") || mentions("window")) return INT32_MAX;
  if (mentions("layer") || mentions("patch")) return 4096;
  if (mentions("head") || mentions("channels") || mentions("image")) return 1 << 16;
  return mentions("labels") ? 1 << 20 : 1 << 24;
}

int64_t checked_size(const Fields& f, const std::string& key, int64_t value) {
  require(value > 0 && value <= limit_for(key), f.source(), ": '", key, "' cannot be ", value,
          "; it must be from 1 to ", limit_for(key), ".");
  return value;
}

}  // namespace

int64_t size_of(const Fields& f, const std::string& key, std::optional<int64_t> fallback) {
  return checked_size(f, key, fallback ? f.get(key, *fallback) : f.get<int64_t>(key));
}

std::vector<int64_t> sizes_of(const Fields& f, const std::string& key, size_t count) {
  auto sizes = f.get<std::vector<int64_t>>(key);
  require(sizes.size() == count, f.source(), ": '", key, "' must list ", count, " sizes.");
  for (const int64_t size : sizes) checked_size(f, key, size);
  return sizes;
}

}  // namespace lambent::models
