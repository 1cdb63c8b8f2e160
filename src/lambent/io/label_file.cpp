#include "lambent/io/label_file.h"

#include "lambent/base/checksum.h"
#include "lambent/base/json.h"

namespace lambent::io {

bool LabelFile::lies_beside(const Path& examples) { return exists(sidecar(examples, "labels")); }

LabelFile::LabelFile(const Path& examples) : values_(sidecar(examples, "labels")) {
  const std::string name = values_.path().string();
  const int64_t count = size();
  const Path list = Path(examples).replace_extension(".classes.json");
  const bool named = exists(list);
  if (named) {
    const Json json = read_json_object(list);
    for (const Json& entry : Fields(json, list.string()).raw("classes")) {
      const Fields f(entry, list.string());
      const int64_t value = std::ssize(labels_);
      labels_[value] = {f.get<std::string>("name"),
                        f.has("number") ? std::optional(f.get<int64_t>("number")) : std::nullopt,
                        f.get("where", list.string()), f.get("folded", f.get<std::string>("name"))};
    }
  }
  const std::vector<int64_t> values = values_.values({0, count});
  fingerprint_ = checksum(std::as_bytes(std::span(values)));
  for (int64_t i = 0; i < count; ++i) {
    if (labels_.contains(values[i])) continue;
    require(!named && values[i] >= 0, name, ": the label ", values[i], " at position ", i,
            " is no class; every example needs one.");
    labels_[values[i]] = {std::to_string(values[i]), values[i], concat(name, ", position ", i),
                          std::to_string(values[i])};
  }
}

}  // namespace lambent::io
