#include "lambent/train/evaluate.h"

#include "lambent/base/error.h"
#include "lambent/models/pretrained.h"
#include "lambent/plan/planner.h"
#include "lambent/tensor/device.h"
#include "lambent/train/dataset.h"
#include "lambent/train/free_memory.h"
#include "lambent/train/micro_batches.h"
#include "lambent/train/objective.h"

namespace lambent {

Evaluation evaluate(const EvalOptions& options, const Inputs& inputs, const Cluster& cluster,
                    const std::function<void(double)>& progress) {
  check_options(options);
  const Inputs files = inputs.completed(options.model, options.data);
  const models::TransformerConfig stored = config_for(files.model, options.context, options.yarn);
  const auto [config, new_head] =
      fit_to_data(stored, files.data, options.reading.task, HeadUse::scored);
  require(!new_head, files.model.string(), " has no head for this task; train it first",
          stored.has_head ? ", or choose the other --task." : ".");
  const Dataset data(open_source(files.data, config,
                                 {.context = context_for(options.context, files.data, config),
                                  .preprocessor = files.preprocessor}));
  const int64_t typical = data.typical_length();
  const Layout layout = layout_for(options.layout, config, cluster.world.size(), typical);
  const at::Device device = device_for(options.device);
  const int64_t free = free_bytes(device, cluster.world);
  Store store(store_options(options.device, options.precision, /*trains=*/false),
              {cluster, layout});
  const models::Transformer model(store, config);
  advise_on_memory("use more --ranks with --zero 3, or --precision bf16",
                   [&] { models::load_pretrained(store, config, files.model); });

  plan::CostModel costs(
      {config, data.source().longest, data.size(), store.options().dtype, /*optimizer=*/""});
  const int64_t fitting = plan::micro_batch_within(costs, {layout}, typical, device.is_cpu(),
                                                   room_to_plan(free, device));
  const MicroBatches batches =
      micro_batches(store, model, {{0, data.size()}, options.micro_batch.value_or(fitting)},
                    [&](int64_t index) { return data.for_evaluation(index); });
  const auto make = [&](int64_t index) {
    if (progress) progress(static_cast<double>(index) / static_cast<double>(batches.count));
    return batches.make(index);
  };
  const Score score = advise_on_memory("use a smaller --micro-batch or --context",
                                       [&] { return evaluate(store, {batches.count, make}); });
  return {score, data.source().too_long};
}

}  // namespace lambent
