#include "lambent/state/weights.h"

#include "lambent/base/json.h"
#include "lambent/io/model_folder.h"
#include "lambent/state/assembler.h"

namespace lambent {

void initialise(Store& store, Key key) {
  store.fill([&](const Piece& piece) {
    return initial_values(store.tensors()[piece.tensor], piece.box, key);
  });
}

Tensors match_weights(const Store& store, io::NamedTensors named, const std::string& source) {
  Tensors values;
  for (const LogicalTensor& tensor : store.tensors()) {
    const auto node = named.extract(tensor.name);
    require(!node.empty(), source, " lacks the tensor ", tensor.name, ".");
    const Tensor& value = node.mapped();
    const std::vector<int64_t> shape = tensor.checkpoint_shape();
    require(value.sizes() == shape, source, ": ", tensor.name, " has the shape ", value.sizes(),
            ", but config.json implies ", at::IntArrayRef(shape), ".");
    require(value.is_floating_point() && value.element_size() > 1, source, ": ", tensor.name,
            " has the type ", value.dtype(), "; quantised weights are not supported.");
    values.push_back(tensor.from_checkpoint(value));
  }
  if (!named.empty())
    fail(source, " has the tensor ", excerpt(named.begin()->first),
         ", which is no part of the model that its config.json describes.");
  return values;
}

void load_weights(Store& store, io::NamedTensors named, const std::string& source) {
  const Tensors values = match_weights(store, std::move(named), source);
  store.fill([&](const Piece& piece) { return io::aligned(piece.box.of(values[piece.tensor])); });
}

void save_weights(const Store& store, const Path& folder, const std::string& stem,
                  const std::string& config) {
  std::vector<io::SafetensorsWriter::Entry> entries;
  for (const LogicalTensor& tensor : store.tensors())
    entries.push_back({tensor.name, tensor.checkpoint_shape()});
  const Assembler assembler(store);
  const Tensors weights = assembler.field(&Store::Holding::weight);
  std::vector<int64_t> wanted(store.mesh().world.size(), Assembler::kNone);
  const auto gather = [&](size_t tensor) {
    wanted[0] = static_cast<int64_t>(tensor);
    return assembler.gather(wanted, weights);
  };
  if (store.mesh().world.rank() == 0) {
    io::write_weights(folder, stem, entries, gather);
    write_file(folder / "config.json", config);
  } else {
    for (size_t tensor = 0; tensor < entries.size(); ++tensor) gather(tensor);
  }
}

}  // namespace lambent
