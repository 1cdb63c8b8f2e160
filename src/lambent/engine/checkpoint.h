#pragma once

// A checkpoint is a folder of safetensors files and a manifest. Each tensor stands whole, in fp32,
// under its Hugging Face name, so the layout that wrote it leaves no trace. docs/checkpoints.md has
// the format. All ranks call these together, and all must see the same file system.

#include "lambent/base/system.h"
#include "lambent/engine/updater.h"

namespace lambent {

/// `run` is the caller's own JSON object. The folder appears whole, on the disk, or not at all.
/// On the first rank, more(folder so far) may add files.
void save_checkpoint(const Path& folder, const Store& store, Updater& updater,
                     const std::string& run, const std::function<void(Path)>& more = {});

/// The `run` of a checkpoint.
std::string checkpoint_run(const Path& folder);

/// Each rank checks a share of the files, and reads the boxes that it holds.
void load_checkpoint(const Path& folder, Store& store, Updater& updater);

}  // namespace lambent
