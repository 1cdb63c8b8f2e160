#include "sample_files.h"

#include <fstream>

#include "lambent/base/error.h"
#include "lambent/base/presets.h"
#include "lambent/io/label_file.h"
#include "lambent/io/model_folder.h"
#include "lambent/io/token_files.h"
#include "lambent/io/vocabulary.h"
#include "lambent/models/denoiser.h"
#include "lambent/models/transformer.h"

namespace lambent {
namespace {

std::string npy(const std::string& shape, const std::string& values) {
  const std::string header =
      "{'descr': '|i1', 'fortran_order': False, 'shape': " + shape + ", }   \n";
  return concat("\x93NUMPY\1", '\0', static_cast<char>(header.size()), '\0', header, values);
}

std::string safetensors() {
  const std::string header = R"({"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},)"
                             R"("b":{"dtype":"BF16","shape":[2],"data_offsets":[8,12]}})";
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + "abcdefghijkl";
}

void put(const Path& file, std::string_view bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

void use_tokens(const Path& file) {
  const Path ids = file.parent_path() / "ids.npy";
  for (const bool one_by_one : {false, true}) {
    const io::TokenFiles tokens({ids}, 100, {4, 0, one_by_one});
    for (int64_t i = 0; i < tokens.size(); ++i) tokens[i];
  }
}

void use_labels(const Path& file) {
  const io::LabelFile labels(file.parent_path() / "ids.npy");
  for (int64_t i = 0; i < labels.size(); ++i) labels.labels().at(labels[i]);
}

void use_weights(const Path& file) {
  for (const auto& [name, x] : io::read_weights(file.parent_path(), "weights"))
    pooled_copy(io::aligned(x), x.scalar_type());
}

void use_vocabulary(const Path& file) { io::read_vocabulary(file.parent_path()); }

void use_transformer(const Path& file) {
  Store store({.device = at::kMeta});
  const models::Transformer model(
      store, models::parse_transformer_config(MappedFile(file).text(), "config"));
  store.outline();
}

void use_denoiser(const Path& file) {
  Store store({.device = at::kMeta});
  models::Denoiser::make(store, MappedFile(file).text(), "config");
  store.outline();
}

}  // namespace

SampleFiles::SampleFiles(Path folder)
    : folder_(std::move(folder)),
      samples_{
          {"ids.npy", npy("(6,)", "\1\2\3\4\5\6"), use_tokens},
          {"ids.ends.npy", npy("(2,)", "\2\6"), use_tokens},
          {"ids.types.npy", npy("(6,)", "\1\1\1\1\1\1"), use_tokens},
          {"ids.labels.npy", npy("(2,)", std::string("\0\1", 2)), use_labels},
          {"ids.classes.json", R"({"classes":[{"name":"a","number":0},{"name":"b"}]})", use_labels},
          {"part.safetensors", safetensors(), use_weights},
          {"weights.safetensors.index.json", R"({"weight_map":{"a":"part.safetensors"}})",
           use_weights},
          {"tokenizer.json",
           R"({"model":{"vocab":{"a":0}},"added_tokens":[{"id":1,"content":"[MASK]","special":true}]})",
           use_vocabulary},
          {"tokenizer_config.json", R"({"mask_token":{"content":"[MASK]"}})", use_vocabulary},
          {"llama.json", preset_config("tiny").value(), use_transformer},
          {"bert.json", preset_config("bert-mini").value(), use_transformer},
          {"vit.json", preset_config("vit-mini").value(), use_transformer},
          {"gpt2.json", R"({"model_type":"gpt2","n_layer":2,"n_head":2,"n_embd":8,"n_inner":9})",
           use_transformer},
          {"qwen3.json",
           R"({"model_type":"qwen3","num_hidden_layers":2,"head_dim":8,"use_sliding_window":true,)"
           R"("sliding_window":9,"max_window_layers":1,"rope_scaling":{"rope_type":"yarn",)"
           R"("factor":4.0,"original_max_position_embeddings":64}})",
           use_transformer},
          {"latte.json", shapes_config(), use_denoiser},
          {"cog.json",
           R"({"_class_name":"CogVideoXTransformer3DModel","num_layers":1,"patch_size":2,)"
           R"("patch_size_t":2,"use_rotary_positional_embeddings":true,"attention_head_dim":16})",
           use_denoiser},
          {"wan.json",
           R"({"_class_name":"WanTransformer3DModel","num_layers":1,"patch_size":[1,2,2],)"
           R"("attention_head_dim":12,"freq_dim":8})",
           use_denoiser}} {
  create_directories(folder_);
  for (const Sample& sample : samples_) put(folder_ / sample.name, sample.bytes);
}

SampleFiles::~SampleFiles() {
  std::error_code ignored;
  remove_all(folder_, ignored);
}

std::string SampleFiles::read(size_t sample, std::string_view bytes) const {
  const auto& [name, sound, use] = samples_[sample];
  std::string message;
  put(folder_ / name, bytes);
  try {
    use(folder_ / name);
  } catch (const Error& error) {
    message = error.what();
  }
  put(folder_ / name, sound);
  return message;
}

}  // namespace lambent
