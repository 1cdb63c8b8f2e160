#include "lambent/engine/checkpoint.h"

#include <algorithm>
#include <iomanip>
#include <numeric>

#include "lambent/base/checksum.h"
#include "lambent/base/json.h"
#include "lambent/io/safetensors.h"
#include "lambent/state/assembler.h"

namespace lambent {
namespace {

constexpr int64_t kVersion = 1;
constexpr const char* kManifest = "manifest.json";

/// Each holding's weight and optimizer state, by what follows the tensor's name.
std::map<std::string, Tensors> by_suffix(const Store& store, Updater& updater) {
  std::map<std::string, Tensors> kinds;
  Tensors& weights = kinds[""];
  for (const Store::Holding& holding : store.holdings()) weights.push_back(holding.weight);
  for (auto& [name, values] : updater.state()) kinds["." + name] = std::move(values);
  return kinds;
}

/// The tensor that each rank handles in each round. Like sizes share a round.
std::vector<std::vector<int64_t>> deal(const Store& store) {
  const auto& tensors = store.tensors();
  std::vector<int64_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int64_t i) { return tensors[i].rows * tensors[i].columns; });
  const int64_t ranks = store.mesh().world.size();
  order.resize(round_up(std::ssize(order), ranks), Assembler::kNone);
  std::vector<std::vector<int64_t>> rounds;
  for (auto first = order.begin(); first != order.end(); first += ranks)
    rounds.emplace_back(first, first + ranks);
  return rounds;
}

std::string part_name(int64_t rank) {
  return concat("part-", std::setfill('0'), std::setw(5), rank, ".safetensors");
}

int64_t checksum_of(const Tensor& x) {
  return static_cast<int64_t>(
      checksum({static_cast<const std::byte*>(x.const_data_ptr()), x.nbytes()}));
}

Json read_manifest(const Path& folder) {
  Json manifest = read_json_object(folder / kManifest);
  const auto version = Fields(manifest, (folder / kManifest).string()).get<int64_t>("version");
  require(version <= kVersion, folder.string(), " has format version ", version,
          ", from a newer Lambent; upgrade to open it.");
  return manifest;
}

void write_parts(const Path& folder, const Store& store, Updater& updater, const std::string& run) {
  const Group& world = store.mesh().world;
  const auto kinds = by_suffix(store, updater);
  const auto rounds = deal(store);
  const auto each_tensor_of = [&](int64_t rank, const auto& visit) {
    for (const auto& round : rounds) {
      if (round[rank] == Assembler::kNone) continue;
      for (const auto& [suffix, values] : kinds) visit(store.tensors()[round[rank]], suffix);
    }
  };
  std::vector<io::SafetensorsWriter::Entry> entries;
  each_tensor_of(world.rank(), [&](const LogicalTensor& tensor, const std::string& suffix) {
    entries.push_back({tensor.name + suffix, tensor.checkpoint_shape()});
  });

  const Assembler assembler(store);  // also the wait for the folder
  io::SafetensorsWriter writer(folder / part_name(world.rank()), entries);
  std::vector<int64_t> checksums;
  for (const auto& round : rounds) {
    for (const auto& [suffix, values] : kinds) {
      const Tensor whole = assembler.gather(round, values);
      if (!whole.defined()) continue;
      const Tensor host = dense(whole.cpu());
      checksums.push_back(checksum_of(host));
      writer.write(host);
    }
  }
  checksums.resize(rounds.size() * kinds.size());
  const auto all_checksums = world.share(checksums);  // after this, every part is on the disk
  if (world.rank() != 0) return;

  const std::vector<int64_t> updates = updater.updates();
  Json manifest{
      {"version", kVersion}, {"updates", std::ranges::max(updates)}, {"run", Json::parse(run)}};
  for (int64_t rank = 0; rank < world.size(); ++rank) {
    require(exists(folder / part_name(rank)), "rank 0 cannot see what rank ", rank, " wrote in ",
            folder.string(), "; --out must be on a file system that all ranks share.");
    size_t next = 0;
    each_tensor_of(rank, [&](const LogicalTensor& tensor, const std::string& suffix) {
      manifest["tensors"][tensor.name + suffix] = {
          {"file", part_name(rank)}, {"checksum", std::to_string(all_checksums[rank][next++])}};
    });
  }
  for (size_t i = 0; i < updates.size(); ++i) {
    if (updates[i] != manifest["updates"])
      manifest["tensors"][store.tensors()[i].name]["updates"] = updates[i];
  }
  write_file(folder / kManifest, manifest.dump(1));
}

}  // namespace

void save_checkpoint(const Path& folder, const Store& store, Updater& updater,
                     const std::string& run, const std::function<void(Path)>& more) {
  const Group& world = store.mesh().world;
  std::optional<PartialFolder> partial;
  if (world.rank() == 0) partial.emplace(folder);
  write_parts(PartialFolder::path_for(folder), store, updater, run);
  if (partial && more) more(partial->path());
  if (partial) partial->publish();
  world.barrier();
}

std::string checkpoint_run(const Path& folder) {
  const Json manifest = read_manifest(folder);
  return Fields(manifest, (folder / kManifest).string()).raw("run").dump();
}

void load_checkpoint(const Path& folder, Store& store, Updater& updater) {
  const Json json = read_manifest(folder);
  const Fields manifest(json, (folder / kManifest).string());
  const Fields listed = manifest.object("tensors");
  std::map<Path, io::NamedTensors> files;
  const auto stored = [&](const LogicalTensor& tensor, const std::string& suffix, bool verify) {
    const std::string name = tensor.name + suffix;
    const Fields entry = listed.object(name);
    const Path file = folder / Path(entry.get<std::string>("file")).filename();
    if (!files.contains(file)) files[file] = io::read_safetensors(file);
    const Tensor& value = files[file][name];
    require(value.defined() && value.scalar_type() == at::kFloat &&
                value.sizes() == tensor.checkpoint_shape(),
            file.string(), " lacks ", name, " in the model's shape.");
    require(!verify || std::to_string(checksum_of(value)) == entry.get<std::string>("checksum"),
            file.string(), ": ", name, " does not match its checksum.");
    return tensor.from_checkpoint(io::aligned(value));
  };

  const auto kinds = by_suffix(store, updater);
  for (const auto& round : deal(store)) {
    const int64_t tensor = round[store.mesh().world.rank()];
    if (tensor == Assembler::kNone) continue;
    for (const auto& [suffix, values] : kinds)
      stored(store.tensors()[tensor], suffix, /*verify=*/true);
  }
  const auto box = [&](const Piece& piece, const std::string& suffix) {
    return piece.box.of(stored(store.tensors()[piece.tensor], suffix, /*verify=*/false));
  };
  for (const auto& [suffix, values] : kinds) {
    for (size_t i = 0; i < values.size() && !suffix.empty(); ++i) {
      const Tensor source = box(store.holdings()[i].piece, suffix);
      const Pager::Pin pin = store.pin({values[i]}, Pager::kWrite);
      values[i].view(source.sizes()).copy_(source);
    }
  }
  std::vector<int64_t> updates;
  for (const LogicalTensor& tensor : store.tensors())
    updates.push_back(listed.object(tensor.name).get("updates", manifest.get<int64_t>("updates")));
  updater.set_updates(updates);
  store.fill([&](const Piece& piece) { return box(piece, ""); });
}

}  // namespace lambent
