// Trains a Hugging Face folder on a 2x2 grid of local ranks, with no Python.
//
//   train MODEL_FOLDER IDS.npy OUT

#include <lambent/base/error.h>
#include <lambent/mesh/local_ranks.h>
#include <lambent/train/trainer.h>

#include <iostream>

int main(int count, char** arguments) try {
  lambent::require(count == 4, "usage: train MODEL_FOLDER IDS.npy OUT");
  const lambent::TrainOptions options{.model = arguments[1],
                                      .data = {arguments[2]},
                                      .out = arguments[3],
                                      .layout = {.tensor = "2x2"}};
  lambent::LocalRanks({.ranks = 4}, [&](const lambent::Cluster& cluster) {
    lambent::Trainer(options, {}, cluster).run([&](const lambent::Report& report) {
      if (cluster.world.rank() == 0) std::cout << lambent::to_json(report) << '\n' << std::flush;
    });
    return "";
  }).wait();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
