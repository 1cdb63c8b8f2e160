#include <ATen/ops/stack.h>

#include <cmath>

#include "lambent/base/presets.h"
#include "lambent/io/model_folder.h"
#include "lambent/state/weights.h"
#include "lambent/tensor/autograd.h"
#include "lambent/train/dataset.h"
#include "lambent/train/recipe.h"
#include "lambent/train/tasks.h"
#include "lambent/video/flow.h"
#include "lambent/video/model.h"

namespace lambent {
namespace {

constexpr int64_t kClipsInAnEpoch = 100'000;  // none is seen twice
constexpr int64_t kHeldOutClips = 128;
constexpr int64_t kTokensInAClip = 256;

MicroBatches clip_batches(const Store& store, const models::Denoiser& denoiser, Range clips,
                          Key seed, int64_t micro_batch) {
  const Deal deal(clips, micro_batch, store.mesh());
  const auto run = [=, &denoiser, device = store.options().device](int64_t index) {
    std::vector<Key> keys;
    for (int64_t clip = deal[index].begin; clip < deal[index].end; ++clip)
      keys.push_back(seed.at("clip").at(clip));
    const auto count = static_cast<double>(keys.size());
    // A rank without clips still takes part in the store's collectives.
    const Tensor loss = keys.empty() ? video::flow_loss(denoiser, {seed}, device).mul(0)
                                     : video::flow_loss(denoiser, keys, device);
    if (ops::wants_gradient(loss)) ops::backpropagate({loss}, {loss.new_ones({})});
    const Tensor sum = loss.detach().to(at::kDouble);
    return at::stack({sum, sum.new_full({}, NAN), sum.new_full({}, count),
                      sum.new_full({}, count * kTokensInAClip)});
  };
  return {deal.count(), run};
}

}  // namespace

Json plan_shapes_model(TrainJob& job, std::optional<int64_t> ranks) {
  TrainOptions& o = job.options;
  require(o.data == std::vector<std::string>{kShapes} && o.eval_data.empty(),
          "--model shapes trains on generated clips; give --data shapes, and no --eval-data.");
  job.layout = layout_for(o.layout, ranks);
  require(job.layout.sequence * job.layout.columns == 1 && !o.recompute && !o.yarn && !o.dropout &&
              o.context.value_or(kTokensInAClip) == kTokensInAClip,
          "--model shapes takes --ranks and --zero, but not --sequence, columns in --tensor, "
          "--recompute, --context, --yarn or --dropout.");
  o.from_scratch = true;
  o.context = kTokensInAClip;
  const int64_t micro_batch =
      std::min(o.batch, o.micro_batch.value_or(default_micro_batch(kTokensInAClip, job.layout)));
  o.micro_batch = micro_batch;
  job.sequences = kClipsInAnEpoch;
  job.held_out = o.eval_split > 0 ? kHeldOutClips : 0;
  fill_recipe(o, job.sequences, job.held_out);

  const std::string config = shapes_config();
  job.make_learner = [=](Store& store) {
    const std::shared_ptr<models::Denoiser> model = models::Denoiser::make(store, config, kShapes);
    return Learner{[=, &store](Range clips, Key seed) {
                     return clip_batches(store, *model, clips, seed, micro_batch);
                   },
                   [=, &store] {
                     return clip_batches(store, *model, {0, kHeldOutClips}, Key(0).at("held out"),
                                         micro_batch);
                   },
                   [&store](const Path& folder) {
                     load_weights(store, io::read_weights(folder, video::kWeightsStem),
                                  folder.string());
                   },
                   [=, &store](const Path& folder) {
                     save_weights(store, folder, video::kWeightsStem, config);
                   }};
  };
  return {{"model", {{"config", Json::parse(config)}}}, {"data", kShapes}, {"eval_data", nullptr}};
}

}  // namespace lambent
