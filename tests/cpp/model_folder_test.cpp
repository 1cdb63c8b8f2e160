#include "lambent/io/model_folder.h"

#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

namespace lambent::io {
namespace {

TEST(ModelFolder, LargeWeightsAreWrittenInShardsAndReadBack) {
  const Path folder = Path(testing::TempDir()) / "lambent-shards";
  remove_all(folder);
  create_directories(folder);
  const Tensors values{at::randn({10, 10}), at::randn({3}), at::randn({20, 10}).t()};
  write_weights(
      folder, kModelStem, {{"a", {10, 10}}, {"b", {3}}, {"c", {10, 20}}},
      [&](size_t i) { return values[i]; },
      /*shard_bytes=*/500);
  EXPECT_TRUE(exists(folder / "model-00002-of-00002.safetensors"));
  const NamedTensors read = read_weights(folder);
  EXPECT_TRUE(read.at("a").equal(values[0]) && read.at("b").equal(values[1]) &&
              read.at("c").equal(values[2]));
  remove_all(folder);
}

}  // namespace
}  // namespace lambent::io
