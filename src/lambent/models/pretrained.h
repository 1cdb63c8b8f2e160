#pragma once

// A transformer's way from a Hugging Face folder or a preset, and back to a folder.

#include "lambent/base/system.h"
#include "lambent/models/transformer.h"

namespace lambent::models {

/// `model` is a folder or the name of a preset.
TransformerConfig read_config(const Path& model);
bool is_pretrained(const Path& model);

/// Reads only the boxes that the store holds. Every tensor must be there, in its shape, and the
/// folder may have no others but an encoder's heads for other tasks. With `new_head`, the head
/// starts from that key instead, and so does a pooler that the folder lacks.
void load_pretrained(Store& store, const TransformerConfig& config, const Path& folder,
                     std::optional<Key> new_head = {});

/// Writes config.json and fp32 weights into a folder that exists. All ranks call it, and the first
/// writes, one tensor at a time.
void save_pretrained(const Store& store, const TransformerConfig& config, const Path& folder);

}  // namespace lambent::models
