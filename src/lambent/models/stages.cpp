#include "lambent/models/stages.h"

#include <algorithm>

namespace lambent::models {

Work work_per_token(const TransformerConfig& c, int64_t context) {
  const int64_t queries = c.heads * c.head_width;
  const int64_t weights = c.width * (2 * queries + 2 * c.key_heads * c.head_width +
                                     (c.names.gate.empty() ? 2 : 3) * c.mlp_width);
  const int64_t keys_seen = c.objective == Objective::next_token ? context / 2 : context;
  return {2 * static_cast<double>(weights + 2 * queries * keys_seen),
          2 * static_cast<double>(c.outputs() * c.embedding_width) * c.labelled_share(context)};
}

std::vector<int64_t> first_blocks(const TransformerConfig& config, int64_t stages,
                                  int64_t context) {
  if (stages == 1) return {0};
  const Work work = work_per_token(config, context);
  const auto slowest = [&](int64_t last) {
    return std::max(static_cast<double>(ceil_div(config.layers - last, stages - 1)) * work.block,
                    static_cast<double>(last) * work.block + work.head);
  };
  int64_t last = 0;  // blocks on the last stage
  for (int64_t more = 1; more <= config.layers - (stages - 1); ++more) {
    if (slowest(more) <= slowest(last)) last = more;
  }
  std::vector<int64_t> starts;
  for (int64_t stage = 0; stage < stages; ++stage)  // early stages hold more micro-batches
    starts.push_back(even_part(config.layers - last, stages - 1, stage).begin);
  return starts;
}

}  // namespace lambent::models
