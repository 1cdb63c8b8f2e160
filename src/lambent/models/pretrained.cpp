#include "lambent/models/pretrained.h"

#include "lambent/base/error.h"
#include "lambent/base/presets.h"
#include "lambent/io/model_folder.h"
#include "lambent/state/weights.h"

namespace lambent::models {
namespace {

/// Constants that older versions of transformers saved.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".inv_freq");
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

void load_pretrained(Store& store, const DecoderConfig& config, const Path& folder) {
  const std::string source = folder.string();
  require(is_pretrained(folder), source, " has no weights; train it first.");
  io::NamedTensors stored = io::read_weights(folder);
  std::erase_if(stored, [](const auto& entry) { return is_buffer(entry.first); });
  for (const LogicalTensor& tensor : store.tensors()) {
    // A folder saved from the model's body lacks the first prefix.
    if (stored.contains(tensor.name)) continue;
    if (auto node = stored.extract(tensor.name.substr(tensor.name.find('.') + 1)))
      stored[tensor.name] = node.mapped();
  }
  if (config.tied && stored.contains(kHeadWeight)) {
    const Tensor head = stored.extract(kHeadWeight).mapped();
    Tensor& embedding = stored[config.names.body + config.names.tokens + ".weight"];
    require(!embedding.defined() ||
                io::aligned(embedding).equal(io::aligned(head).to(embedding.dtype())),
            source, ": ", kHeadWeight,
            " differs from the embedding, but config.json ties them; set tie_word_embeddings to "
            "false.");
    embedding = head;
  }
  load_weights(store, std::move(stored), source);
}

void save_pretrained(const Store& store, const DecoderConfig& config, const Path& folder) {
  save_weights(store, folder, io::kModelStem, config.json);
}

}  // namespace lambent::models
