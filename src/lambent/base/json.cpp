#include "lambent/base/json.h"

namespace lambent {

namespace {

/// A tokenizer of 262,144 tokens has under two million.
constexpr int64_t kMaxJsonValues = 8'000'000;

/// Reads JSON without keeping it, so that what is past a limit is refused before it takes memory.
/// Copying and printing a value recurse, and a value takes up to 40 times the memory of its text.
class Survey final : public nlohmann::json_sax<Json> {
 public:
  explicit Survey(std::string_view source) : source_(source) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool key(string_t& /*name*/) override { return true; }
  bool start_object(size_t /*size*/) override { return descend(); }
  bool start_array(size_t /*size*/) override { return descend(); }
  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view reason = error.what();
    fail(source_, " is not valid JSON: ", reason.substr(reason.find("] ") + 2, 200), ".");
  }

 private:
  bool count() {
    require(++values_ <= kMaxJsonValues, source_, " has more than ", kMaxJsonValues, " values.");
    return true;
  }
  bool descend() {
    require(++depth_ <= kMaxJsonDepth, source_, " nests deeper than ", kMaxJsonDepth, " levels.");
    return count();
  }
  bool ascend() { return depth_-- > 0; }

  std::string_view source_;
  int64_t values_ = 0, depth_ = 0;
};

}  // namespace

Json parse_json_object(std::string_view text, std::string_view source) {
  require(text.size() <= kMaxJsonBytes, source, " is larger than the limit of ",
          kMaxJsonBytes >> 20U, " MiB.");
  Survey survey(source);
  Json::sax_parse(text, &survey);
  Json value = Json::parse(text);
  require(value.is_object(), source, " must hold a JSON object.");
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
