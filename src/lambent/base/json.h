#pragma once

// For Lambent's own sources. No header that a user includes may include this one.

#include <nlohmann/json.hpp>

#include "lambent/base/error.h"
#include "lambent/base/system.h"

namespace lambent {

using Json = nlohmann::json;
/// For writing: it keeps the order of keys, but finds them in linear time.
using OrderedJson = nlohmann::ordered_json;

constexpr size_t kMaxJsonBytes = size_t{100} << 20U;
constexpr int kMaxJsonDepth = 64;

/// `source` names the text in messages.
Json parse_json_object(std::string_view text, std::string_view source);
Json read_json_object(const Path& path);

/// Strict: nlohmann's get() would take 1.5 for an integer, and true for a number.
template <class T>
bool holds(const Json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value.is_boolean();
  } else if constexpr (std::is_integral_v<T>) {
    return value.is_number_integer() && (!value.is_number_unsigned() || value.get<T>() >= 0);
  } else if constexpr (std::is_floating_point_v<T>) {
    return value.is_number();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.is_string();
  } else {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), holds<typename T::value_type>);
  }
}

template <class T>
std::string type_name() {
  if constexpr (std::is_same_v<T, bool>) {
    return "true or false";
  } else if constexpr (std::is_integral_v<T>) {
    return "an integer";
  } else if constexpr (std::is_floating_point_v<T>) {
    return "a number";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "a string";
  } else {
    return "a list, each " + type_name<typename T::value_type>();
  }
}

/// A short form of a value, for a message.
std::string excerpt(const Json& value);

/// Typed access to a JSON object, with messages that name the file and the key. Null counts as
/// absent.
class Fields {
 public:
  Fields(const Json& object, std::string source);

  bool has(const std::string& key) const;
  /// True for a null too, which some settings use to turn a default off.
  bool mentions(const std::string& key) const { return object_->contains(key); }
  const Json& raw(const std::string& key) const;
  Fields object(const std::string& key) const;
  const std::string& source() const { return source_; }

  template <class T>
  T get(const std::string& key) const {
    const Json& value = raw(key);
    if (!holds<T>(value)) {
      fail(source_, ": '", key, "' must be ", type_name<T>(), ", not ", excerpt(value), ".");
    }
    return value.get<T>();
  }

  template <class T>
  T get(const std::string& key, const T& fallback) const {
    return has(key) ? get<T>(key) : fallback;
  }

 private:
  const Json* object_;
  std::string source_;
};

}  // namespace lambent
