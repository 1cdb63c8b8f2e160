#include "lambent/io/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "lambent/base/json.h"

namespace lambent::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 65536;

/// The header is a Python dict literal, which a few substitutions turn into JSON.
Json parse_header(std::string_view literal, const std::string& source) {
  std::string text;
  for (const char letter : literal) {
    if (letter == ')' || letter == '}') text.erase(text.find_last_not_of(", ") + 1);
    const size_t special = std::string_view("'()TF").find(letter);
    text += special == std::string_view::npos ? letter : "\"[]tf"[special];
  }
  return parse_json_object(text, source);
}

}  // namespace

IntegerArray::IntegerArray(const Path& path) : path_(path), file_(path) {
  const std::string name = path.string();
  const std::string_view bytes = file_.text();
  require(!bytes.empty(), name, " is empty.");
  require(bytes.size() >= 12 && bytes.starts_with(kMagic), name, " is not a .npy file.");
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  const size_t start = kMagic.size() + 2 + length_bytes;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + start - length_bytes, length_bytes);
  require(length <= std::min(kMaxHeaderBytes, bytes.size() - start), name,
          " has a damaged or truncated header.");

  const std::string source = "the header of " + name;
  const Json header = parse_header(bytes.substr(start, length), source);
  const Fields fields(header, source);
  const Json& description = fields.raw("descr");
  const std::string type = description.is_string() ? description.get<std::string>() : "";
  require(type.size() == 3 && (type[1] == 'i' || type[1] == 'u') &&
              std::string_view("1248").find(type[2]) != std::string_view::npos,
          name, " holds values of type ", excerpt(description),
          "; token ids, pixels and labels must be integers.");
  big_endian_ = type[0] == '>';
  signed_ = type[1] == 'i';
  item_bytes_ = type[2] - '0';
  shape_ = fields.get<std::vector<int64_t>>("shape");
  column_major_ = fields.get<bool>("fortran_order") && shape_.size() > 1;
  require(!column_major_ || shape_.size() == 2, name,
          " is in Fortran order; save numpy.ascontiguousarray of it.");
  for (const int64_t extent : shape_) {
    require(extent >= 0 && !__builtin_mul_overflow(size_, extent, &size_), name,
            " has an invalid shape.");
  }
  const auto available = static_cast<int64_t>(bytes.size() - start - length) / item_bytes_;
  require(size_ <= available, name, " is truncated: it has ", available, " of its ", size_,
          " values.");
  data_ = bytes.data() + start + length;
}

template <class T>
void IntegerArray::read_as(int64_t first, int64_t count, int64_t* out) const {
  for (int64_t i = first; i < first + count; ++i) {
    const int64_t index = column_major_ ? i % shape_[1] * shape_[0] + i / shape_[1] : i;
    std::array<char, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), data_ + index * sizeof(T), sizeof(T));
    if (big_endian_) std::ranges::reverse(bytes);
    *out++ = signed_ ? std::bit_cast<std::make_signed_t<T>>(bytes)
                     : static_cast<int64_t>(std::bit_cast<T>(bytes));
  }
}

void IntegerArray::read(int64_t first, int64_t count, int64_t* out) const {
  if (item_bytes_ == 1) read_as<uint8_t>(first, count, out);
  if (item_bytes_ == 2) read_as<uint16_t>(first, count, out);
  if (item_bytes_ == 4) read_as<uint32_t>(first, count, out);
  if (item_bytes_ == 8) read_as<uint64_t>(first, count, out);
}

std::vector<int64_t> IntegerArray::values(Range range) const {
  std::vector<int64_t> all(range.size());
  read(range.begin, range.size(), all.data());
  return all;
}

int64_t IntegerArray::operator[](int64_t index) const {
  int64_t value = 0;
  read(index, 1, &value);
  return value;
}

Path sidecar(const Path& file, const std::string& kind) {
  return Path(file).replace_extension("." + kind + ".npy");
}

}  // namespace lambent::io
