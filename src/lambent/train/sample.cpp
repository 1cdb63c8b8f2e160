#include "lambent/train/sample.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lambent/base/error.h"
#include "lambent/models/pretrained.h"
#include "lambent/tensor/device.h"

namespace lambent {
namespace {

int64_t choose(const Tensor& logits, const SampleOptions& options, Key key) {
  const int64_t classes = logits.size(0);
  const int64_t wanted = options.temperature == 0 ? 1 : options.top_k;
  const auto [best, ids] = logits.topk(wanted == 0 ? classes : std::min(wanted, classes));
  require(std::isfinite(best[0].item<double>()),
          "the model's output is not finite; its weights are damaged.");
  if (wanted == 1) return ids[0].item<int64_t>();

  const Tensor weights =
      best.to(at::kCPU, at::kDouble).div(options.temperature).softmax(0).cumsum(0);
  const std::span running(weights.const_data_ptr<double>(), weights.size(0));
  const auto reaching = [&](double mass) {
    return std::min(std::ranges::lower_bound(running, mass) - running.begin(),
                    std::ssize(running) - 1);
  };
  return ids[reaching(key.uniform() * running[reaching(options.top_p)])].item<int64_t>();
}

}  // namespace

std::vector<int64_t> sample(const SampleOptions& options, const std::vector<int64_t>& prompt,
                            const Inputs& inputs, const std::function<void(int64_t)>& observer) {
  check_options(options);
  const Path folder = inputs.completed(options.model, {}).model;
  const models::TransformerConfig config = config_for(folder, options.context, options.yarn);
  const int64_t context = options.context.value_or(config.context);
  require(config.objective == models::Objective::next_token, config.names.architecture,
          " does not continue text; `lambent eval` scores it.");
  require(!prompt.empty(), "the prompt has no tokens; give --prompt.");
  require(std::ssize(prompt) < context, "the prompt has ", prompt.size(),
          " tokens, which leaves no room in a context of ", context, ".");
  for (const int64_t id : prompt) {
    require(id >= 0 && id < config.vocabulary, "the prompt's token id ", id,
            " is outside the model's vocabulary of ", config.vocabulary, ".");
  }

  const at::NoGradGuard no_grad;
  Store store(store_options(options.device, options.precision, /*trains=*/false));
  const models::Transformer model(store, config);
  advise_on_memory("use --precision bf16, or --device cpu",
                   [&] { models::load_pretrained(store, config, folder); });
  const int64_t end = std::min(context, std::ssize(prompt) + options.tokens);
  nn::KeyValueCache cache(end);
  std::vector<int64_t> added;
  nn::Example unseen{prompt};
  for (int64_t position = std::ssize(prompt); position < end; ++position) {
    unseen.labels.assign(unseen.tokens.size(), nn::kNoLabel);
    unseen.labels.back() = 0;  // only its features are wanted
    nn::Batch batch = nn::pack({&unseen, 1}, {}, config.width, store.options().device);
    batch.positions.add_(position - batch.size());
    batch.documents.clear();
    const Tensor last = model.features(batch, {.cache = &cache});
    const int64_t token =
        choose(model.head().logits(last)[0], options, Key(options.seed).at(position));
    if (std::ranges::count(config.end_tokens, token) > 0) break;
    added.push_back(token);
    if (observer) observer(token);
    unseen.tokens = {token};
  }
  return added;
}

}  // namespace lambent
