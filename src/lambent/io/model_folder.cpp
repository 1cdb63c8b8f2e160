#include "lambent/io/model_folder.h"

#include <iomanip>
#include <set>

#include "lambent/base/checksum.h"
#include "lambent/base/json.h"
#include "lambent/base/model_files.h"

namespace lambent::io {
namespace {

std::string single_file(const std::string& stem) { return stem + ".safetensors"; }
std::string index_file(const std::string& stem) { return stem + ".safetensors.index.json"; }

/// Whether there is an entry, even a broken link, which is then reported when it is read.
bool present(const Path& path) { return exists(symlink_status(path)); }

std::string shard_name(const std::string& stem, size_t index, size_t count) {
  if (count == 1) return single_file(stem);
  return concat(std::setfill('0'), stem, "-", std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".safetensors");
}

}  // namespace

bool has_weights(const Path& folder, const std::string& stem) {
  if (present(folder / single_file(stem)) || present(folder / index_file(stem))) return true;
  const std::set<Path> kinds{".safetensors", ".bin",  ".pt",      ".pth", ".ckpt",
                             ".h5",          ".gguf", ".msgpack", ".onnx"};
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    require(!kinds.contains(entry.path().extension()), folder.string(), " has ",
            entry.path().filename().string(), " but neither ", single_file(stem), " nor ",
            index_file(stem),
            "; save the model with save_pretrained, or train it with --from-scratch.");
  }
  return false;
}

NamedTensors read_weights(const Path& folder, const std::string& stem) {
  require(has_weights(folder, stem), folder.string(), " has no weights.");
  if (present(folder / single_file(stem))) return read_safetensors(folder / single_file(stem));

  const Json index = read_json_object(folder / index_file(stem));
  const Fields files = Fields(index, (folder / index_file(stem)).string()).object("weight_map");
  std::map<Path, NamedTensors> shards;
  NamedTensors tensors;
  for (const auto& [name, value] : index["weight_map"].items()) {
    // By name only: the Hub's cache is made of links that lead out of the folder.
    const Path file = Path(files.get<std::string>(name)).lexically_normal();
    require(file.is_relative() && !file.empty() && *file.begin() != "..", files.source(), " names ",
            excerpt(value), ", which is outside its folder.");
    require(std::ranges::none_of(file.native(), [](unsigned char x) { return x < ' '; }),
            files.source(), " names ", excerpt(value), ", which is no file's name.");
    if (!shards.contains(file)) shards[file] = read_safetensors(folder / file);
    require(shards[file].contains(name), (folder / file).string(), " lacks ", excerpt(name),
            ", which the index places there.");
    tensors[name] = shards[file][name];
  }
  return tensors;
}

uint64_t weights_fingerprint(const Path& folder) {
  uint64_t sum = 0;
  for (const auto& [name, x] : read_weights(folder)) {
    sum = checksum(
        {static_cast<const std::byte*>(x.const_data_ptr()), std::min<size_t>(x.nbytes(), 65536)},
        sum);
  }
  return sum;
}

void write_weights(const Path& folder, const std::string& stem,
                   const std::vector<SafetensorsWriter::Entry>& entries,
                   const std::function<Tensor(size_t)>& values, int64_t shard_bytes) {
  std::vector<std::vector<SafetensorsWriter::Entry>> shards;
  int64_t filled = 0;
  int64_t total = 0;
  for (const auto& entry : entries) {
    if (shards.empty() || filled + entry.bytes() > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(entry);
    filled += entry.bytes();
    total += entry.bytes();
  }
  Json index{{"metadata", {{"total_size", total}}}};
  size_t next = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file = shard_name(stem, i, shards.size());
    SafetensorsWriter writer(folder / file, shards[i]);
    for (const auto& entry : shards[i]) {
      writer.write(values(next++));
      index["weight_map"][entry.name] = file;
    }
  }
  if (shards.size() > 1) write_file(folder / index_file(stem), index.dump(2));
}

void copy_preprocessor(const Path& from, const Path& to) {
  const auto copy = [&](const Path& name) {
    write_file(to / name, MappedFile(from / name).text());
  };
  for (const char* name : kPreprocessorFiles) {
    if (exists(from / name)) copy(name);
  }
  if (!is_directory(from / kTemplateFolder)) return;
  create_directory(to / kTemplateFolder);
  for (const auto& entry : std::filesystem::directory_iterator(from / kTemplateFolder)) {
    if (entry.path().extension() == ".jinja") copy(kTemplateFolder / entry.path().filename());
  }
}

}  // namespace lambent::io
