#include "lambent/train/evaluate.h"

#include "lambent/models/pretrained.h"
#include "lambent/train/dataset.h"

namespace lambent {

Score evaluate(const EvalOptions& options, const Inputs& inputs, const Cluster& cluster,
               const std::function<void(double)>& progress) {
  check_options(options);
  const Inputs files = inputs.completed(options.model, options.data);
  const models::DecoderConfig config = config_for(files.model, options.context, options.yarn);
  const Layout layout = layout_for(options.layout, config, cluster.world.size());
  const int64_t context = context_for(options.context, files.data, config);
  const Dataset data({files.data, config.vocabulary, context});

  Store store(store_options(options.device, options.precision, /*trains=*/false),
              {cluster, layout});
  const models::Decoder model(store, config);
  models::load_pretrained(store, config, files.model);
  const MicroBatches batches = data.micro_batches(
      store, model,
      {.examples = {0, data.size()},
       .micro_batch = options.micro_batch.value_or(default_micro_batch(context, layout))});
  const auto run = [&](int64_t index) {
    if (progress) progress(static_cast<double>(index) / static_cast<double>(batches.count));
    return batches.run(index);
  };
  return evaluate(store, {batches.count, run});
}

}  // namespace lambent
