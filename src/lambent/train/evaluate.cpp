#include "lambent/train/evaluate.h"

#include "lambent/base/error.h"
#include "lambent/models/pretrained.h"
#include "lambent/plan/memory.h"
#include "lambent/train/dataset.h"
#include "lambent/train/micro_batches.h"
#include "lambent/train/objective.h"

namespace lambent {

Evaluation evaluate(const EvalOptions& options, const Inputs& inputs, const Cluster& cluster,
                    const std::function<void(double)>& progress) {
  check_options(options);
  const Inputs files = inputs.completed(options.model, options.data);
  const models::TransformerConfig stored = config_for(files.model, options.context, options.yarn);
  const auto [config, new_head] = fit_to_data(stored, files.data, options.reading.task, false);
  require(!new_head, files.model.string(), " has no head for this task; train it first",
          stored.has_head ? ", or choose the other --task." : ".");
  const Layout layout = layout_for(options.layout, config, cluster.world.size());
  const Dataset data(open_source(files.data, config,
                                 {.context = context_for(options.context, files.data, config),
                                  .preprocessor = files.preprocessor}));
  Store store(store_options(options.device, options.precision, /*trains=*/false),
              {cluster, layout});
  const models::Transformer model(store, config);
  models::load_pretrained(store, config, files.model);

  const at::Device device = store.options().device;
  const int64_t fitting = plan::micro_batch_within(
      {data.typical_length(), data.source().longest,
       plan::activation_bytes(config, layout, store.options(), /*recompute=*/false),
       plan::free_bytes(device, cluster.world)},
      layout, device);
  const MicroBatches batches =
      micro_batches(store, model, {{0, data.size()}, options.micro_batch.value_or(fitting)},
                    [&](int64_t index) { return data.for_evaluation(index); });
  const auto run = [&](int64_t index) {
    if (progress) progress(static_cast<double>(index) / static_cast<double>(batches.count));
    return batches.run(index);
  };
  return {evaluate(store, {batches.count, run}), data.source().too_long};
}

}  // namespace lambent
