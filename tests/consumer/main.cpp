#include <lambent/mesh/local_ranks.h>
#include <lambent/train/trainer.h>

int main(int count, char** arguments) {  // NOLINT(*-exception-escape)
  if (count != 3) return 2;
  const lambent::TrainOptions options{.model = "tiny",
                                      .data = {arguments[1]},
                                      .out = arguments[2],
                                      .steps = 10,
                                      .layout = {.tensor = "2x2"}};
  lambent::LocalRanks({.ranks = 4}, [&](const lambent::Cluster& cluster) {
    lambent::Trainer(options, {}, cluster).run();
    return "";
  }).wait();
}
