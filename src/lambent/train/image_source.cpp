#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "lambent/base/checksum.h"
#include "lambent/base/json.h"
#include "lambent/train/classes.h"
#include "lambent/train/source.h"

namespace lambent {
namespace {

using models::ImageShape;

/// The model takes pixel * gain + offset. Both are [channels, 1, 1].
struct Scaling {
  Tensor gain, offset;
};

/// The defaults are those of transformers' ViT image processor.
Scaling read_scaling(const Path& folder, int64_t channels) {
  const Path file = folder / "preprocessor_config.json";
  const Json json = exists(file) ? read_json_object(file) : Json::object();
  const Fields f(json, file.string());
  const auto by_channel = [&](const std::string& key, double neutral) {
    std::vector<double> values{f.get("do_normalize", true) ? 0.5 : neutral};
    if (f.has(key) && f.get("do_normalize", true))
      values =
          f.raw(key).is_array() ? f.get<std::vector<double>>(key) : std::vector{f.get<double>(key)};
    require(values.size() == 1 || std::ssize(values) == channels, f.source(), ": '", key, "' has ",
            values.size(), " values for the model's ", channels, " channels.");
    return at::tensor(values, at::kDouble).view({-1, 1, 1});
  };
  const double rescale = f.get("do_rescale", true) ? f.get("rescale_factor", 1.0 / 255) : 1;
  const Tensor deviation = by_channel("image_std", 1);
  return {(rescale / deviation).to(at::kFloat),
          (-by_channel("image_mean", 0) / deviation).to(at::kFloat)};
}

io::IntegerArray open_images(const Path& path, const ImageShape& image) {
  io::IntegerArray pixels(path);
  std::vector<int64_t> shape = pixels.shape();
  if (shape.size() == 3) shape.push_back(1);
  require(pixels.size() > 0 && shape.size() == 4 &&
              shape == std::vector{shape[0], image.height, image.width, image.channels},
          path.string(), " has the shape ", at::IntArrayRef(pixels.shape()),
          ", but the model takes [images, ", image.height, ", ", image.width, ", ", image.channels,
          "].");
  return pixels;
}

/// Shifts by up to an eighth of each side, repeating the edge, and mirrors half of the time.
Tensor augmented(Tensor x, Key key) {
  for (const int64_t dim : {1, 2}) {
    const int64_t side = x.size(dim);
    const int64_t shift = static_cast<int64_t>(key.at(dim).bits() % (side / 8 * 2 + 1)) - side / 8;
    x = x.index_select(dim, at::arange(shift, side + shift, at::kLong).clamp_(0, side - 1));
  }
  return key.uniform() < 0.5 ? x.flip(2) : x;
}

/// From [channels, height, width] to a row of zeros for the class token, and one for each patch.
Tensor cut_into_patches(const Tensor& x, const ImageShape& image) {
  const Tensor grid = x.unfold(1, image.patch_height, image.patch_height)
                          .unfold(2, image.patch_width, image.patch_width)
                          .permute({1, 2, 0, 3, 4});
  Tensor patches = x.new_zeros({1 + grid.size(0) * grid.size(1), image.patch_values()});
  patches.slice(0, 1).view(grid.sizes()).copy_(grid);
  return patches;
}

}  // namespace

Source image_source(const std::vector<Path>& files, const models::TransformerConfig& config,
                    const SourceOptions& options) {
  constexpr int64_t kSampledImages = 64;
  const ImageShape image = config.image.value();
  const int64_t values = image.height * image.width * image.channels;
  const auto arrays = std::make_shared<std::vector<io::IntegerArray>>();
  const auto labels = std::make_shared<ClassLabels>();
  Source source{.longest = config.context};
  for (const Path& file : files) {
    const io::IntegerArray& pixels = arrays->emplace_back(open_images(file, image));
    const int64_t count = pixels.shape()[0];
    source.size += count;
    source.fingerprint += labels->add(file, count, config.classes);
    for (int64_t i = 0; i < count; i += ceil_div(count, kSampledImages)) {
      const std::vector<int64_t> sample = pixels.values({i * values, (i + 1) * values});
      source.fingerprint = checksum(std::as_bytes(std::span(sample)), source.fingerprint);
    }
  }
  source.read = [=, scaling = read_scaling(options.preprocessor, image.channels),
                 augment = options.augment](int64_t index, Key key, bool training) {
    const auto [file, row] = labels->place_of(index);
    const Tensor pixels = pooled_empty({image.height, image.width, image.channels}, at::kLong);
    (*arrays)[file].read(row * values, values, pixels.data_ptr<int64_t>());
    Tensor x =
        pooled_copy(pixels.permute({2, 0, 1}), at::kFloat).mul_(scaling.gain).add_(scaling.offset);
    if (training && augment) x = augmented(x, key);
    nn::Example example;
    example.patches = cut_into_patches(x, image);
    example.labels.assign(example.patches.size(0), nn::kNoLabel);
    example.labels[0] = (*labels)[index];
    return example;
  };
  return source;
}

}  // namespace lambent
