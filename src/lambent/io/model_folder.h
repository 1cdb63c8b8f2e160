#pragma once

// The weight files of a Hugging Face folder: STEM.safetensors, or shards with an index.

#include <functional>

#include "lambent/io/safetensors.h"

namespace lambent::io {

/// The stem that transformers uses.
constexpr const char* kModelStem = "model";

/// False for a folder that is only a config. Throws for weights in a form that is not read, which
/// must not pass for a wish to start from scratch.
bool has_weights(const Path& folder, const std::string& stem = kModelStem);

NamedTensors read_weights(const Path& folder, const std::string& stem = kModelStem);

/// A checksum of the start of each tensor.
uint64_t weights_fingerprint(const Path& folder);

constexpr int64_t kShardBytes = 5'000'000'000;

/// Asks `values` for each entry in turn.
void write_weights(const Path& folder, const std::string& stem,
                   const std::vector<SafetensorsWriter::Entry>& entries,
                   const std::function<Tensor(size_t)>& values, int64_t shard_bytes = kShardBytes);

/// Copies the files of a tokenizer or an image processor and the generation settings, where there
/// are any.
void copy_preprocessor(const Path& from, const Path& to);

}  // namespace lambent::io
