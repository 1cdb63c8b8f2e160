#include "lambent/train/dry_run.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "lambent/train/micro_batches.h"
#include "lambent/train/recipe.h"

namespace lambent {
namespace {

nn::Example blank_example(const models::TransformerConfig& config, int64_t context) {
  nn::Example example = nn::next_token_example(std::vector<int64_t>(context));
  if (config.objective != models::Objective::next_token) {
    const int64_t labels =
        std::llround(config.labelled_share(context) * static_cast<double>(context));
    std::ranges::fill(example.labels, nn::kNoLabel);
    for (int64_t i = 0; i < labels; ++i) example.labels[i * context / labels] = 0;
  }
  if (config.image) example.patches = at::zeros({context, config.image->patch_values()});
  return example;
}

}  // namespace

DryRun dry_run(const plan::Workload& workload, const plan::Choice& choice, int64_t rank) {
  const Layout& layout = choice.layout;
  reset_peak_bytes(at::kMeta);
  const int64_t before = peak_bytes(at::kMeta);
  Store store({.device = at::kMeta, .dtype = workload.dtype},
              {Cluster::imagined(rank, layout.ranks()), layout});
  const models::Transformer model(store, workload.config);
  Engine engine(store,
                {rule_for({.optimizer = workload.optimizer, .weight_decay = 0.01}), /*clip=*/1});
  nn::Example example = blank_example(workload.config, workload.context);
  const MicroBatches all = micro_batches(
      store, model, {{0, workload.batch}, choice.micro_batch, Key(0)},
      [&](int64_t /*number*/) { return example; }, choice.recompute);
  const auto sent_in = [&](int64_t count) {
    const int64_t start = store.mesh().world.sent_bytes();
    engine.launch_step({count, all.make}, /*lr=*/0);
    return store.mesh().world.sent_bytes() - start;
  };
  // Once the pipeline is full, each further micro-batch takes no more memory and sends the same.
  const int64_t shown = std::min(all.count, layout.pipeline + 1);
  const int64_t one = sent_in(1);
  const int64_t some = sent_in(shown);
  return {peak_bytes(at::kMeta) - before,
          shown == 1 ? some : one + (some - one) / (shown - 1) * (all.count - 1)};
}

}  // namespace lambent
