#include "lambent/io/vocabulary.h"

#include <ranges>

#include "lambent/base/json.h"

namespace lambent::io {
namespace {

using Ids = std::map<std::string, int64_t>;

/// The ids of the added tokens, which include the special ones.
Ids read_tokenizer(const Path& file, Vocabulary& vocabulary) {
  const Json json = read_json_object(file);
  const Fields fields(json, file.string());
  vocabulary.size = std::ssize(fields.object("model").raw("vocab"));
  Ids ids;
  for (const Json& entry : fields.raw("added_tokens")) {
    const Fields token(entry, file.string());
    const int64_t id = ids[token.get<std::string>("content")] = token.get<int64_t>("id");
    require(id >= 0 && id < INT32_MAX, file.string(), ": a token's id cannot be ", id, ".");
    vocabulary.size = std::max(vocabulary.size, id + 1);
    if (token.get("special", false)) vocabulary.special.insert(id);
  }
  return ids;
}

Ids read_word_list(const Path& file, Vocabulary& vocabulary) {
  const MappedFile words(file);
  Ids ids;
  for (const auto line : std::views::split(words.text(), '\n')) {
    std::string word(line.begin(), line.end());
    if (word.ends_with('\r')) word.pop_back();
    ids[word] = vocabulary.size++;
  }
  if (words.text().ends_with('\n')) --vocabulary.size;
  return ids;
}

}  // namespace

std::optional<Vocabulary> read_vocabulary(const Path& folder) {
  const bool whole = exists(folder / "tokenizer.json");
  if (!whole && !exists(folder / "vocab.txt")) return std::nullopt;
  Vocabulary vocabulary;
  const Ids ids = whole ? read_tokenizer(folder / "tokenizer.json", vocabulary)
                        : read_word_list(folder / "vocab.txt", vocabulary);

  Json settings = Json::object();
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    if (exists(folder / name)) settings.update(read_json_object(folder / name));
  }
  // BERT's folders leave its names for these tokens out.
  const auto find = [&](const char* key, const char* in_bert) -> std::optional<int64_t> {
    Json token = settings.value(key, Json(in_bert));
    if (token.is_object()) token = token.value("content", Json());
    const auto found = token.is_string() ? ids.find(token.get<std::string>()) : ids.end();
    if (found == ids.end()) return std::nullopt;
    vocabulary.special.insert(found->second);
    return found->second;
  };
  vocabulary.start = find(settings.contains("cls_token") ? "cls_token" : "bos_token", "[CLS]");
  vocabulary.end = find(settings.contains("sep_token") ? "sep_token" : "eos_token", "[SEP]");
  vocabulary.padding = find("pad_token", "[PAD]");
  vocabulary.mask = find("mask_token", "[MASK]");
  find("unk_token", "[UNK]");
  return vocabulary;
}

}  // namespace lambent::io
