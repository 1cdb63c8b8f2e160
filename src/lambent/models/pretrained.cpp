#include "lambent/models/pretrained.h"

#include <set>

#include "lambent/base/error.h"
#include "lambent/base/presets.h"
#include "lambent/io/model_folder.h"
#include "lambent/models/families.h"
#include "lambent/state/weights.h"

namespace lambent::models {
namespace {

/// Constants that older versions of transformers saved.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with(".inv_freq") || name.ends_with(".position_ids");
}

bool in_a_head(const std::string& name) {
  return name.starts_with("cls.") || name.starts_with("classifier.") ||
         name.starts_with("qa_outputs.");
}

bool in_a_pooler(const std::string& name) { return name.find("pooler.") != std::string::npos; }

/// Moves a tensor to its name from the others that it may have been saved under.
void adopt(io::NamedTensors& stored, const std::string& name) {
  const std::string without_prefix = name.substr(name.find('.') + 1);  // if the body was saved
  for (const std::string& other : {name, without_prefix}) {
    const std::string module = other.substr(0, other.rfind('.'));
    const std::string from_tensorflow = module + (name.ends_with(".bias") ? ".beta" : ".gamma");
    for (const std::string& old : {other, from_tensorflow}) {
      if (stored.contains(name)) return;
      if (auto node = stored.extract(old)) stored[name] = node.mapped();
    }
  }
}

void drop_tied_head(io::NamedTensors& stored, const TransformerNames& names,
                    const std::string& source) {
  const auto head = stored.extract(names.head);
  if (!head) return;
  Tensor& embedding = stored[names.body + names.tokens + ".weight"];
  require(!embedding.defined() ||
              io::aligned(embedding).equal(io::aligned(head.mapped()).to(embedding.dtype())),
          source, ": ", names.head,
          " differs from the embedding, but config.json ties them; set tie_word_embeddings to "
          "false.");
  embedding = head.mapped();
}

}  // namespace

TransformerConfig read_config(const Path& model) {
  const Path file = model / "config.json";
  const auto preset = preset_config(model.string());
  if (preset && !exists(file)) return parse_transformer_config(*preset, model.string());
  TransformerConfig config = parse_transformer_config(MappedFile(file).text(), file.string());
  if (config.objective == Objective::masked_token && !config.has_head &&
      exists(model / "model.safetensors"))
    config.has_head = io::read_weights(model).contains(config.names.head_bias);
  // A chat model often lists the end of a turn only here.
  if (const Path settings = model / "generation_config.json"; exists(settings)) {
    const Json json = read_json_object(settings);
    std::ranges::copy(families::end_tokens({json, settings.string()}),
                      std::back_inserter(config.end_tokens));
  }
  return config;
}

bool is_pretrained(const Path& model) {
  return exists(model / "config.json") && io::has_weights(model);
}

void load_pretrained(Store& store, const TransformerConfig& config, const Path& folder,
                     std::optional<Key> new_head) {
  const std::string source = folder.string();
  require(is_pretrained(folder), source, " has no weights; train it first.");
  io::NamedTensors stored = io::read_weights(folder);
  std::erase_if(stored, [&](const auto& entry) {
    return is_buffer(entry.first) || (new_head && in_a_head(entry.first));
  });
  std::set<std::string> needed;
  for (const LogicalTensor& tensor : store.tensors()) {
    const std::string& name = *needed.insert(tensor.name).first;
    adopt(stored, name);
    if (new_head && !stored.contains(name) && (in_a_head(name) || in_a_pooler(name))) {
      stored[name] = tensor.to_checkpoint(
          initial_values(tensor, {{0, tensor.rows}, {0, tensor.columns}}, *new_head));
    }
  }
  if (config.tied) drop_tied_head(stored, config.names, source);
  if (config.objective != Objective::next_token) {
    std::erase_if(stored, [&](const auto& entry) {
      return !needed.contains(entry.first) && (in_a_head(entry.first) || in_a_pooler(entry.first));
    });
  }
  load_weights(store, std::move(stored), source);
}

void save_pretrained(const Store& store, const TransformerConfig& config, const Path& folder) {
  save_weights(store, folder, io::kModelStem, config.json);
}

}  // namespace lambent::models
