#include "lambent/io/model_folder.h"

#include <iomanip>
#include <set>

#include "lambent/base/checksum.h"
#include "lambent/base/json.h"

namespace lambent::io {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

/// Whether there is an entry, even a broken link, which is then reported when it is read.
bool present(const Path& path) { return exists(symlink_status(path)); }

std::string shard_name(size_t index, size_t count) {
  if (count == 1) return kSingleFile;
  return concat(std::setfill('0'), "model-", std::setw(5), index + 1, "-of-", std::setw(5), count,
                ".safetensors");
}

}  // namespace

bool has_weights(const Path& folder) {
  if (present(folder / kSingleFile) || present(folder / kIndexFile)) return true;
  const std::set<Path> kinds{".safetensors", ".bin",  ".pt",      ".pth", ".ckpt",
                             ".h5",          ".gguf", ".msgpack", ".onnx"};
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    require(!kinds.contains(entry.path().extension()), folder.string(), " has ",
            entry.path().filename().string(), " but neither ", kSingleFile, " nor ", kIndexFile,
            "; save the model with save_pretrained, or train it with --from-scratch.");
  }
  return false;
}

NamedTensors read_weights(const Path& folder) {
  require(has_weights(folder), folder.string(), " has no weights.");
  if (present(folder / kSingleFile)) return read_safetensors(folder / kSingleFile);

  const Json index = read_json_object(folder / kIndexFile);
  const Fields files = Fields(index, (folder / kIndexFile).string()).object("weight_map");
  std::map<Path, NamedTensors> shards;
  NamedTensors tensors;
  for (const auto& [name, value] : index["weight_map"].items()) {
    // By name only: the Hub's cache is made of links that lead out of the folder.
    const Path file = Path(files.get<std::string>(name)).lexically_normal();
    require(file.is_relative() && !file.empty() && *file.begin() != "..", files.source(), " names ",
            excerpt(value), ", which is outside its folder.");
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

void write_weights(const Path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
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
    const std::string file = shard_name(i, shards.size());
    SafetensorsWriter writer(folder / file, shards[i]);
    for (const auto& entry : shards[i]) {
      writer.write(values(next++));
      index["weight_map"][entry.name] = file;
    }
  }
  if (shards.size() > 1) write_file(folder / kIndexFile, index.dump(2));
}

void copy_tokenizer(const Path& from, const Path& to) {
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "tokenizer.model",
                           "vocab.json", "vocab.txt", "merges.txt", "special_tokens_map.json",
                           "added_tokens.json", "chat_template.jinja", "generation_config.json"}) {
    if (exists(from / name)) write_file(to / name, MappedFile(from / name).text());
  }
}

}  // namespace lambent::io
