#include "lambent/io/safetensors.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include <bit>
#include <cstring>
#include <set>

#include "lambent/base/json.h"

namespace lambent::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kLengthBytes = sizeof(uint64_t);

at::ScalarType type_named(const Fields& entry) {
  static const std::map<std::string, at::ScalarType> kTypes{
      {"F64", at::kDouble}, {"F32", at::kFloat}, {"F16", at::kHalf},  {"BF16", at::kBFloat16},
      {"I64", at::kLong},   {"I32", at::kInt},   {"I16", at::kShort}, {"I8", at::kChar},
      {"U8", at::kByte},    {"BOOL", at::kBool}};
  const auto type = kTypes.find(entry.get<std::string>("dtype"));
  require(type != kTypes.end(), entry.source(), " has the type ", excerpt(entry.raw("dtype")),
          ", which is not supported.");
  return type->second;
}

Tensor view_of(const MappedFile& file, std::string_view data, const Fields& entry) {
  const at::ScalarType type = type_named(entry);
  const auto shape = entry.get<std::vector<int64_t>>("shape");
  const auto offsets = entry.get<std::vector<int64_t>>("data_offsets");
  require(offsets.size() == 2 && offsets[0] >= 0 && offsets[0] <= offsets[1], entry.source(),
          " has invalid offsets.");
  require(offsets[1] <= std::ssize(data), entry.source(), " ends at byte ", offsets[1], " of ",
          data.size(), "; the file is truncated.");
  const auto item = static_cast<int64_t>(at::elementSize(type));
  int64_t extent = item;  // as if no dim were empty, which is what strides must hold
  for (const int64_t size : shape) {
    require(size >= 0 && !__builtin_mul_overflow(extent, std::max<int64_t>(size, 1), &extent),
            entry.source(), " has an invalid shape.");
  }
  const int64_t bytes = c10::multiply_integers(shape) * item;
  require(bytes == offsets[1] - offsets[0], entry.source(), " takes ", offsets[1] - offsets[0],
          " bytes, but its shape needs ", bytes, ".");

  return at::from_blob(const_cast<char*>(data.data() + offsets[0]), shape, [file](void*) {}, type);
}

}  // namespace

NamedTensors read_safetensors(const Path& path) {
  const MappedFile file(path);
  const std::string name = path.string();
  require(file.size() >= kLengthBytes, name, " is too short to be a safetensors file.");
  require(!file.text().starts_with("version https://git-lfs"), name,
          " is a Git LFS pointer; run `git lfs pull` in its folder.");
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  require(length <= kMaxJsonBytes, name, " claims a header of ", length, " bytes; the limit is ",
          kMaxJsonBytes >> 20U, " MiB. It is damaged, or not a safetensors file.");
  require(length <= file.size() - kLengthBytes, name, " is truncated inside its header.");
  const Json header =
      parse_json_object(file.text().substr(kLengthBytes, length), "the header of " + name);
  const std::string_view data = file.text().substr(kLengthBytes + length);
  NamedTensors tensors;
  std::set<std::pair<size_t, size_t>> spans;
  for (const auto& [key, entry] : header.items()) {
    if (key == "__metadata__") continue;
    tensors[key] = view_of(file, data, Fields(entry, concat(name, ": the tensor ", excerpt(key))));
    const auto [begin, end] = entry["data_offsets"].get<std::pair<size_t, size_t>>();
    require(spans.emplace(begin, end).second || begin == end, name, " has tensors that overlap.");
  }
  size_t covered = 0;
  for (const auto& [begin, end] : spans) {
    require(begin == std::exchange(covered, end), name,
            " has tensors that overlap or leave a gap, at byte ", begin, " of its data.");
  }
  require(covered == data.size(), name, " has ", data.size() - covered,
          " bytes after its tensors.");
  return tensors;
}

Tensor aligned(const Tensor& view) {
  if (view.numel() == 0 ||
      reinterpret_cast<uintptr_t>(view.const_data_ptr()) % view.element_size() == 0)
    return view;
  int64_t span = 1;
  for (int64_t dim = 0; dim < view.dim(); ++dim) span += (view.size(dim) - 1) * view.stride(dim);
  const Tensor copy = pooled_empty({span}, view.options());
  std::memcpy(copy.data_ptr(), view.const_data_ptr(), copy.nbytes());
  return copy.as_strided(view.sizes(), view.strides());
}

int64_t SafetensorsWriter::Entry::bytes() const { return 4 * c10::multiply_integers(shape); }

SafetensorsWriter::SafetensorsWriter(const Path& path, std::vector<Entry> entries)
    : file_(path), entries_(std::move(entries)) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const Entry& entry : entries_) {
    header[entry.name] = {{"dtype", "F32"},
                          {"shape", entry.shape},
                          {"data_offsets", {offset, offset + entry.bytes()}}};
    offset += entry.bytes();
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  file_.write({reinterpret_cast<const char*>(&length), kLengthBytes});
  file_.write(text);
  if (entries_.empty()) file_.sync();
}

void SafetensorsWriter::write(const Tensor& values) {
  const Entry& entry = entries_.at(written_++);
  const Tensor host = dense(values.cpu(), at::kFloat);
  require(host.numel() * 4 == entry.bytes(), "safetensors: ", entry.name, " cannot take the shape ",
          host.sizes(), ".");
  file_.write({static_cast<const char*>(host.const_data_ptr()), host.nbytes()});
  if (written_ == entries_.size()) file_.sync();
}

}  // namespace lambent::io
