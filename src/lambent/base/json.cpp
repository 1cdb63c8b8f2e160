#include "lambent/base/json.h"

namespace lambent {

Json parse_json_object(std::string_view text, std::string_view source) {
  require(text.size() <= kMaxJsonBytes, source, " is larger than the limit of ",
          kMaxJsonBytes >> 20U, " MiB.");
  // Copying and printing recurse, so depth is limited. The parser's callback could do that, but it
  // makes parsing quadratic.
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail(source, " is not valid JSON: ", reason.substr(reason.find("] ") + 2, 200), ".");
  }
  require(value.is_object(), source, " must hold a JSON object.");
  const auto check_depth = [&](const auto& self, const Json& node, int depth) -> void {
    require(depth <= kMaxJsonDepth, source, " nests deeper than ", kMaxJsonDepth, " levels.");
    for (const Json& child : node) {
      if (child.is_structured()) self(self, child, depth + 1);
    }
  };
  check_depth(check_depth, value, 1);
  return value;
}

Json read_json_object(const Path& path) {
  return parse_json_object(MappedFile(path).text(), path.string());
}

std::string excerpt(const Json& value) {
  constexpr size_t kLongest = 60;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

Fields::Fields(const Json& object, std::string source)
    : object_(&object), source_(std::move(source)) {
  require(object.is_object(), source_, " must be a JSON object.");
}

bool Fields::has(const std::string& key) const {
  return object_->contains(key) && !object_->at(key).is_null();
}

const Json& Fields::raw(const std::string& key) const {
  require(has(key), source_, ": '", key, "' is missing.");
  return object_->at(key);
}

Fields Fields::object(const std::string& key) const {
  return {raw(key), concat(source_, ": '", key, "'")};
}

}  // namespace lambent
