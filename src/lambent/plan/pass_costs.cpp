#include "lambent/plan/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lambent/models/stages.h"
#include "lambent/ops/cross_entropy.h"

namespace lambent::plan {
namespace {

/// A micro-batch on one rank. Widths are its column's share.
struct Pass {
  Pass(const Workload& job, const Choice& choice, int64_t stage)
      : c(job.config),
        layout(choice.layout),
        trains(!job.optimizer.empty()),
        recompute(choice.recompute),
        first(stage == 0),
        last(stage + 1 == layout.pipeline),
        count(choice.micro_batches(job.batch)),
        tokens(ceil_div(ceil_div(job.batch, count * layout.batch_parts()) * job.context,
                        layout.sequence)),
        labelled(std::llround(static_cast<double>(tokens) * c.labelled_share(job.context))),
        blocks(layout.blocks(stage, c.layers)),
        narrow(static_cast<int64_t>(at::elementSize(job.dtype))),
        width(share(c.width)),
        queries(share(c.heads * c.head_width)),
        keys(key_heads_among(layout.columns) * c.head_width),
        mlp(share(c.mlp_width)),
        hidden(c.names.gate.empty() ? mlp : 2 * mlp) {}

  int64_t share(int64_t size) const { return ceil_div(size, layout.columns); }
  /// Of one of `parts` of the heads; see parallel::key_heads_for.
  int64_t key_heads_among(int64_t parts) const {
    return c.heads / parts / std::gcd(c.heads / parts, c.heads / c.key_heads);
  }
  /// The rows that leave the stage's last block, or enter a stage that has none.
  int64_t rows_out() const { return blocks.end == c.layers ? labelled : tokens; }
  /// The rows of all the stage's blocks after attention.
  int64_t later_rows() const {
    return blocks.size() == 0 ? 0 : (blocks.size() - 1) * tokens + rows_out();
  }

  const models::TransformerConfig& c;
  const Layout& layout;
  bool trains, recompute, first, last;
  int64_t count, tokens, labelled;
  Range blocks;
  int64_t narrow, width, queries, keys, mlp, hidden;
};

/// Those that are kept, and those that a block needs while it is at work.
std::pair<int64_t, int64_t> activation_bytes(const Pass& p, int64_t stage) {
  // For a token: a norm keeps its sum, and each layer its input.
  const int64_t norm = (kWide + p.narrow) * p.width;
  const int64_t normed_heads = p.c.names.query_norm.empty() ? 0 : p.queries + p.keys;
  const int64_t attention = norm + p.narrow * (2 * p.queries + 2 * p.keys + normed_heads);
  const int64_t mlp = norm + p.narrow * (p.hidden + p.mlp);
  const int64_t blocks = p.blocks.size() * p.tokens * attention + p.later_rows() * mlp;
  const int64_t one_block = p.blocks.size() == 0 ? 0 : p.tokens * (attention + mlp);
  // What passes through a row of the grid is whole: a panel, its blocks and the next one's.
  const int64_t panels =
      p.layout.columns > 1 ? 3 * std::min<int64_t>(p.tokens, 1024) * p.narrow * p.c.width : 0;
  const int64_t patches =
      p.c.image && p.first ? (kWide + p.narrow) * p.c.image->patch_values() * p.tokens : 0;
  if (!p.trains) return {patches, one_block + panels};

  const int64_t ends = (p.last ? norm + p.narrow * p.width : kWide * p.width) * p.rows_out();
  const int64_t kept = (p.recompute ? p.blocks.size() * p.tokens * norm : blocks) + ends + patches;
  const int64_t at_work =
      p.rows_out() * (p.narrow * p.hidden + norm) + panels + (p.recompute ? one_block : 0);
  // A deferred weight gradient keeps its layer's input and its output's gradient.
  const int64_t deferred =
      p.blocks.size() * p.tokens * p.narrow *
      (2 * p.width + 2 * p.c.width + 2 * p.queries + 2 * p.keys + p.hidden + p.mlp);
  const int64_t in_flight = std::min(p.count, p.layout.pipeline - stage);
  if (!p.layout.defers()) return {in_flight * kept, at_work};
  const int64_t waiting = std::min(p.count - in_flight, stage);
  return {(in_flight - 1) * kept + waiting * deferred + std::max(kept, deferred), at_work};
}

int64_t along_the_row(const Pass& p) {
  const int64_t columns = p.layout.columns;
  const int64_t before = p.blocks.size() * p.tokens;
  const int64_t after = p.later_rows();
  const int64_t forwards = p.recompute ? 2 : 1;
  const int64_t row = p.narrow * p.width;
  // An expansion gathers its input, again for its weight's gradient, and scatters that input's.
  int64_t bytes = row * ((forwards + 2) * (before + after) + (forwards + 1) * 2 * after);
  const int64_t moments = 2 * kWide * forwards + 4 * kWide / columns;
  bytes += moments * (before + after);
  if (p.c.key_heads % columns != 0)
    bytes += (forwards + 1) * 2 * before * p.narrow * p.share(p.c.key_heads * p.c.head_width);
  if (p.first && p.c.image) bytes += 3 * p.tokens * p.narrow * p.share(p.c.image->patch_values());
  if (p.first && !p.c.image) bytes += p.tokens * (p.narrow + kWide) * p.share(p.c.embedding_width);
  if (p.last) {
    const bool dense = !p.c.names.transform.empty() || !p.c.names.pooler.empty();
    bytes += p.labelled * ((dense ? 5 : 2) * row + 4 * int64_t{sizeof(double)} + moments);
  }
  return (columns - 1) * bytes;
}

int64_t along_the_sequence(const Pass& p) {
  const int64_t heads = p.queries / p.c.head_width;
  const int64_t degree =
      ulysses_degree(p.layout.sequence_mode, p.layout.sequence, heads, p.keys / p.c.head_width);
  const int64_t sharing = heads * p.c.head_width / p.keys;
  const int64_t keys = p.queries / std::gcd(heads / degree, sharing);
  const int64_t forwards = p.recompute ? 2 : 1;
  const int64_t traded =
      (forwards + 1) * p.narrow * 2 * (p.queries + keys) * p.tokens * (degree - 1) / degree;
  const int64_t passed =
      (p.layout.sequence / degree - 1) * 2 * keys * ((forwards + 1) * p.narrow + kWide) * p.tokens;
  return p.blocks.size() * (traded + passed);
}

}  // namespace

Moments add_pass_costs(const Workload& workload, const Choice& choice, int64_t stage,
                       StageCosts& costs) {
  const Pass p(workload, choice, stage);
  Moments moments;
  std::tie(costs.memory.activations, moments.in_a_block) = activation_bytes(p, stage);
  if (p.last)
    moments.in_the_head =
        std::min(p.labelled, ops::kHeadChunkTokens) * kWide * p.share(p.c.outputs());

  costs.traffic.columns = p.count * along_the_row(p);
  costs.traffic.sequence = p.count * along_the_sequence(p);
  const int64_t rows_in = p.blocks.size() == 0 ? p.labelled : p.tokens;
  costs.traffic.pipeline +=
      p.count * kWide * p.width * ((p.first ? 0 : rows_in) + (p.last ? 0 : p.rows_out()));

  const models::Work work = models::work_per_token(p.c, workload.context);
  costs.forward_operations =
      (static_cast<double>(p.blocks.size()) * work.block + (p.last ? work.head : 0)) *
      static_cast<double>(p.tokens) / static_cast<double>(p.layout.columns);
  return moments;
}

}  // namespace lambent::plan
