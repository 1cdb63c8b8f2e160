#include <ATen/ops/stack.h>

#include <cmath>

#include "lambent/base/presets.h"
#include "lambent/io/model_folder.h"
#include "lambent/state/weights.h"
#include "lambent/tensor/autograd.h"
#include "lambent/train/micro_batches.h"
#include "lambent/train/recipe.h"
#include "lambent/train/tasks.h"
#include "lambent/video/flow.h"
#include "lambent/video/model.h"

namespace lambent {
namespace {

constexpr int64_t kClipsInAnEpoch = 100'000;  // none is seen twice
constexpr int64_t kHeldOutClips = 128;
constexpr int64_t kTokensInAClip = 256;

MicroBatches clip_batches(const Store& store, const models::Denoiser& denoiser,
                          const Reading& clips) {
  const Deal deal(clips, store.mesh());
  const Key seed = clips.seed.value_or(Key(0).at("held out"));
  const auto make = [=, &denoiser, device = store.options().device](int64_t index) {
    std::vector<Key> keys;
    for (int64_t clip = deal[index].begin; clip < deal[index].end; ++clip)
      keys.push_back(seed.at("clip").at(clip));
    const auto count = static_cast<double>(keys.size());
    const auto forward = [=, &denoiser](const Tensor& /*input*/) {
      // A rank without clips still takes part in the store's collectives.
      return keys.empty() ? video::flow_loss(denoiser, {seed}, device).mul(0)
                          : video::flow_loss(denoiser, keys, device);
    };
    const auto score = [count](const Tensor& loss) {
      if (ops::wants_gradient(loss)) ops::backpropagate({loss}, {loss.new_ones({})});
      const Tensor sum = loss.detach().to(at::kDouble);
      return at::stack({sum, sum.new_full({}, NAN), sum.new_full({}, count),
                        sum.new_full({}, count * kTokensInAClip)});
    };
    return MicroBatch{{}, forward, score};
  };
  return {deal.count(), make};
}

}  // namespace

Json plan_shapes_model(TrainJob& job, std::optional<int64_t> ranks) {
  TrainOptions& o = job.options;
  require(o.data == std::vector<std::string>{kShapes} && o.eval_data.empty(),
          "--model shapes trains on generated clips; give --data shapes, and no --eval-data.");
  job.layout = layout_for(o.layout, ranks);
  require(job.layout.sequence * job.layout.columns * job.layout.pipeline == 1 && !o.recompute &&
              !o.yarn && !o.dropout && !o.second_context &&
              o.context.value_or(kTokensInAClip) == kTokensInAClip,
          "--model shapes takes --ranks and --zero, but not --pipeline, --sequence, columns in "
          "--tensor, --recompute, --context, --second-context, --yarn or --dropout.");
  o.from_scratch = true;
  o.micro_batch = o.micro_batch.value_or(8);  // the planner does not know this model
  o.context = kTokensInAClip;
  job.stages = {{kTokensInAClip, kClipsInAnEpoch, o.eval_split > 0 ? kHeldOutClips : 0,
                 kTokensInAClip, kTokensInAClip}};
  fill_recipe(o, job.stages);

  const std::string config = shapes_config();
  job.make_learner = [=](Store& store) {
    const std::shared_ptr<models::Denoiser> model = models::Denoiser::make(store, config, kShapes);
    Learner learner;
    learner.training = learner.evaluation = [=, &store](size_t /*stage*/, const Reading& clips) {
      return clip_batches(store, *model, clips);
    };
    learner.load = learner.reload = [&store](const Path& folder) {
      load_weights(store, io::read_weights(folder, video::kWeightsStem), folder.string());
    };
    learner.save = [=, &store](const Path& folder) {
      save_weights(store, folder, video::kWeightsStem, config);
    };
    return learner;
  };
  return {{"model", {{"config", Json::parse(config)}}}, {"data", kShapes}, {"eval_data", nullptr}};
}

}  // namespace lambent
