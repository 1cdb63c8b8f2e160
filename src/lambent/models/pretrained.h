#pragma once

// A decoder's way from a Hugging Face folder or a preset, and back to a folder.

#include "lambent/base/system.h"
#include "lambent/models/decoder.h"

namespace lambent::models {

/// `model` is a folder or the name of a preset.
DecoderConfig read_config(const Path& model);
bool is_pretrained(const Path& model);

/// Reads only the boxes that the store holds. Every tensor must be there, in its shape, and the
/// folder may have no others.
void load_pretrained(Store& store, const DecoderConfig& config, const Path& folder);

/// Writes config.json and fp32 weights into a folder that exists. All ranks call it, and the first
/// writes, one tensor at a time.
void save_pretrained(const Store& store, const DecoderConfig& config, const Path& folder);

}  // namespace lambent::models
