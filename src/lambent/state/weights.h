#pragma once

// Between a store and tensors with their checkpoint names.

#include "lambent/io/safetensors.h"
#include "lambent/state/store.h"

namespace lambent {

void initialise(Store& store, Key key);

/// Each of the store's tensors as [rows, columns]. All must be there, in their shapes, with no
/// others. `source` names them in messages.
Tensors match_weights(const Store& store, io::NamedTensors named, const std::string& source);

/// Reads only the boxes that the store holds.
void load_weights(Store& store, io::NamedTensors named, const std::string& source);

/// Writes config.json and fp32 weights into a folder that exists. All ranks call it, and the first
/// writes, one tensor at a time. See io::write_weights for the stem.
void save_weights(const Store& store, const Path& folder, const std::string& stem,
                  const std::string& config);

}  // namespace lambent
