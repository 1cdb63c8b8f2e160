#include "lambent/models/pretrained.h"

#include "lambent/base/error.h"
#include "lambent/base/presets.h"
#include "lambent/io/model_folder.h"
#include "lambent/state/assembler.h"

namespace lambent::models {
namespace {

/// Constants that older versions of transformers saved.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".inv_freq");
}

/// Removes and returns a tensor. A folder saved from the model's body lacks the first prefix.
Tensor take(io::NamedTensors& tensors, const std::string& name) {
  auto node = tensors.extract(name);
  if (!node) node = tensors.extract(name.substr(name.find('.') + 1));
  return node ? node.mapped() : Tensor();
}

}  // namespace

DecoderConfig read_config(const Path& model) {
  const Path file = model / "config.json";
  const auto preset = preset_config(model.string());
  if (preset && !exists(file)) return parse_decoder_config(*preset, model.string());
  return parse_decoder_config(MappedFile(file).text(), file.string());
}

bool is_pretrained(const Path& model) {
  return exists(model / "config.json") && io::has_weights(model);
}

void initialise(Store& store, Key key) {
  store.fill([&](const Piece& piece) {
    return initial_values(store.tensors()[piece.tensor], piece.box, key);
  });
}

void load_pretrained(Store& store, const DecoderConfig& config, const Path& folder) {
  const std::string source = folder.string();
  require(is_pretrained(folder), source, " has no weights; train it first.");
  io::NamedTensors stored = io::read_weights(folder);
  const Tensor tied_head = config.tied ? take(stored, kHeadWeight) : Tensor();
  Tensors values;
  for (const LogicalTensor& tensor : store.tensors()) {
    Tensor value = take(stored, tensor.name);
    if (tied_head.defined() && tensor.name == config.names.body + config.names.tokens + ".weight") {
      require(!value.defined() || value.equal(tied_head.to(value.dtype())), source, ": ",
              kHeadWeight,
              " differs from the embedding, but config.json ties them; set tie_word_embeddings to "
              "false.");
      value = tied_head;
    }
    require(value.defined(), source, " lacks the tensor ", tensor.name, ".");
    const std::vector<int64_t> shape = tensor.checkpoint_shape();
    require(value.sizes() == shape, source, ": ", tensor.name, " has the shape ", value.sizes(),
            ", but config.json implies ", at::IntArrayRef(shape), ".");
    require(value.is_floating_point(), source, ": ", tensor.name, " has the type ", value.dtype(),
            "; quantised weights are not supported.");
    values.push_back(tensor.from_checkpoint(value));
  }
  for (const auto& [name, value] : stored) {
    require(is_buffer(name), source, " has the tensor ", name, ", which is no part of a ",
            config.names.architecture, " with its config.json.");
  }
  store.fill([&](const Piece& piece) { return piece.box.of(values[piece.tensor]); });
}

void save_pretrained(const Store& store, const DecoderConfig& config, const Path& folder) {
  std::vector<io::SafetensorsWriter::Entry> entries;
  for (const LogicalTensor& tensor : store.tensors()) {
    entries.push_back({tensor.name, tensor.checkpoint_shape()});
  }
  const Assembler assembler(store);
  const Tensors weights = assembler.field(&Store::Holding::weight);
  std::vector<int64_t> wanted(store.mesh().world.size(), Assembler::kNone);
  const auto gather = [&](size_t tensor) {
    wanted[0] = static_cast<int64_t>(tensor);
    return assembler.gather(wanted, weights);
  };
  if (store.mesh().world.rank() == 0) {
    io::write_weights(folder, entries, gather);
    write_file(folder / "config.json", config.json);
  } else {
    for (size_t tensor = 0; tensor < entries.size(); ++tensor) gather(tensor);
  }
}

}  // namespace lambent::models
