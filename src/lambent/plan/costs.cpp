#include "lambent/plan/costs.h"

#include <algorithm>
#include <ranges>

#include "lambent/base/error.h"
#include "lambent/models/transformer.h"
#include "lambent/plan/pass_costs.h"

namespace lambent::plan {
namespace {

constexpr int64_t kMatricesInABlock = 4;
using Array = CostModel::Array;

/// The head's bucket, on the last stage. It stays among the `matrices` only as the embedding.
std::vector<size_t> take_head(std::vector<size_t>& matrices, const models::TransformerConfig& c,
                              const Mesh& mesh) {
  if (!mesh.last_stage()) return {};
  const auto head = c.tied ? matrices.begin() : matrices.end() - 1;
  const size_t bucket = *head;
  if (!c.tied || mesh.stage > 0) matrices.erase(head);
  return {bucket};
}

/// Follows a micro-batch through the stage's matrices, given as the bucket of each, in the order of
/// their declarations. A bucket is gathered whenever the pass comes to it from another.
void count_gathers(std::vector<size_t> matrices, const models::TransformerConfig& c,
                   const Mesh& mesh, std::vector<Array>& arrays) {
  const std::vector<size_t> head = take_head(matrices, c, mesh);
  for (const size_t bucket : head) arrays[bucket].head = true;
  const bool projects = c.embedding_width != c.width;
  const int64_t stem =
      mesh.stage > 0 ? 0 : 1 + int64_t{projects} + int64_t{!c.rotary} + int64_t{c.token_types > 0};
  const int64_t end = stem + kMatricesInABlock * mesh.layout.blocks(mesh.stage, c.layers).size();
  for (int64_t i = std::max(stem, end - kMatricesInABlock); i < end; ++i)
    arrays[matrices[i]].top = true;

  for (const size_t recompute : {0, 1}) {
    std::vector<size_t> backward = head;
    backward.insert(backward.end(), matrices.rbegin(), matrices.rend() - end);
    for (int64_t next = end; next > stem; next -= kMatricesInABlock) {
      const auto block = std::span(matrices).subspan(next - kMatricesInABlock, kMatricesInABlock);
      if (recompute != 0) backward.insert(backward.end(), block.begin(), block.end());
      backward.insert(backward.end(), block.rbegin(), block.rend());
    }
    if (stem > 0 && (c.image || projects)) backward.push_back(matrices[projects ? 1 : 0]);
    for (std::vector<size_t> pass : {matrices, backward}) {
      pass.erase(std::ranges::unique(pass).begin(), pass.end());
      for (const size_t bucket : pass) ++arrays[bucket].gathers[recompute];
    }
  }
}

/// What a bucket's state and its collectives cost, as Bucket has them.
class BucketCosts {
 public:
  BucketCosts(const Workload& job, const Choice& choice, const Array& array)
      : job_(job),
        choice_(choice),
        array_(array),
        rule_(choice.layout, array.vectors, job.offloads),
        parts_(size_of(rule_.parts)),
        replicas_(size_of(rule_.replicas)),
        stage_(replicas_ > 1 && !job.optimizer.empty() ? rule_.stage : 0),
        sizes_(array.elements, parts_, replicas_, stage_) {}

  Memory state() const {
    if (job_.optimizer.empty()) return {.weights = array_.width * sizes_.part};
    const int64_t moments = job_.optimizer == "lars" || job_.optimizer == "sgd" ? 1 : 2;
    return {array_.width * sizes_.part + (array_.width == kWide ? 0 : kWide * sizes_.owned),
            kWide * sizes_.sums, moments * kWide * sizes_.owned};
  }
  bool paged() const { return job_.offloads && !array_.vectors; }
  int64_t gathered_bytes() const { return parts_ > 1 || paged() ? array_.width * sizes_.whole : 0; }
  /// Of a gradient that is not kept.
  int64_t passing_bytes() const {
    const bool passes = !job_.optimizer.empty() && (parts_ > 1 || stage_ == 2 || paged());
    return passes ? kWide * sizes_.whole : 0;
  }

  void add_traffic(Traffic& traffic) const {
    const int64_t count = choice_.micro_batches(job_.batch);
    (rule_.parts == ShardingRule::kRows ? traffic.rows : traffic.replicas) +=
        count * (parts_ - 1) * sizes_.part *
        (array_.width * array_.gathers[choice_.recompute ? 1 : 0] + kWide);
    const int64_t others = sizes_.part / replicas_ * (replicas_ - 1);
    traffic.replicas +=
        others * (stage_ == 0 ? 2 * kWide : (stage_ == 2 ? count : 1) * kWide + array_.width);
    if (array_.twin) traffic.pipeline += kWide * sizes_.owned;
  }

 private:
  int64_t size_of(ShardingRule::Ranks ranks) const {
    const Layout& l = choice_.layout;
    return std::array<int64_t, 4>{1, l.rows, l.data * l.sequence,
                                  l.rows * l.data * l.sequence}[ranks];
  }

  const Workload& job_;
  const Choice& choice_;
  const Array& array_;
  ShardingRule rule_;
  int64_t parts_, replicas_, stage_;
  BucketSizes sizes_;
};

}  // namespace

std::string Choice::flags() const {
  return concat(layout.flags(), " --micro-batch ", micro_batch, recompute ? " --recompute" : "");
}

const CostModel::Outline& CostModel::outline(const Layout& layout, int64_t stage) {
  const auto [place, fresh] = outlines_.try_emplace({layout.columns, layout.pipeline, stage});
  Outline& outline = place->second;
  if (!fresh) return outline;
  const Layout bare{
      .columns = layout.columns, .pipeline = layout.pipeline, .first_blocks = layout.first_blocks};
  Store store({.dtype = workload_.dtype},
              {Cluster::imagined((stage + 1) * bare.columns - 1, bare.ranks()), bare});
  const models::Transformer model(store, workload_.config);
  std::vector<size_t> matrices;
  for (const Store::Outline::Array& array : store.outline().buckets) {
    if (!array.vectors)
      matrices.resize(matrices.size() + array.parameters.size(), outline.arrays.size());
    outline.arrays.push_back({array.elements, static_cast<int64_t>(at::elementSize(array.dtype)),
                              array.vectors, array.twin});
  }
  count_gathers(std::move(matrices), workload_.config, store.mesh(), outline.arrays);
  outline.tensors = std::ssize(store.tensors());
  return outline;
}

StageCosts CostModel::of(const Choice& choice, int64_t stage) {
  const Outline& all = outline(choice.layout, stage);
  StageCosts costs;
  Memory& memory = costs.memory;
  // The peak comes as the backward pass starts, with the buckets of the head and the last block.
  int64_t head = 0, head_gradient = 0, top = 0, top_gradient = 0;
  std::array<Memory, 3> paged;  // the largest buckets, descending
  for (const Array& array : all.arrays) {
    const BucketCosts bucket(workload_, choice, array);
    bucket.add_traffic(costs.traffic);
    const Memory state = bucket.state();
    if (array.head)
      std::tie(head, head_gradient) = std::pair(bucket.gathered_bytes(), bucket.passing_bytes());
    if (array.top) top = std::max(top, bucket.gathered_bytes());
    if (array.top) top_gradient = std::max(top_gradient, bucket.passing_bytes());
    if (bucket.paged()) {
      Memory next = state;
      for (Memory& held : paged) {
        if (next.total() > held.total()) std::swap(next, held);
      }
      continue;
    }
    memory.weights += state.weights;
    memory.gradients += state.gradients;
    memory.optimizer += state.optimizer;
  }
  const Moments moments = add_pass_costs(workload_, choice, stage, costs);
  // One bucket is in use, the next is on its way, and the last one's gradient is being summed. A
  // tied head's waits for the embedding's.
  const bool waits = workload_.config.tied && choice.layout.pipeline == 1;
  const int64_t earlier =
      waits ? head_gradient + top_gradient : std::max(head_gradient, top_gradient);
  memory.buffers = std::max(moments.in_the_head + head + head_gradient + top,
                            moments.in_a_block + 2 * top + top_gradient + earlier);
  // Gradients wait to be written. The update has one bucket at work, the next on its way in and
  // the last on its way out; the embedding and the head are far apart.
  if (workload_.offloads) {
    memory.buffers = std::max(memory.buffers + paged[0].gradients + 4 * paged[2].gradients,
                              paged[0].total() + 2 * paged[2].total() - memory.activations);
  }

  const int64_t ranks = choice.layout.ranks();
  const bool adapts = workload_.optimizer == "lamb" || workload_.optimizer == "lars";
  const int64_t sums =
      5 + (adapts && (choice.layout.zero > 0 || ranks > choice.layout.data * choice.layout.sequence)
               ? 2 * all.tensors
               : 0);
  costs.traffic.replicas += 2 * sums * int64_t{sizeof(double)} * (ranks - 1) / ranks;
  return costs;
}

std::vector<int64_t> CostModel::telling_stages(const Layout& layout) const {
  std::vector<int64_t> stages{0};
  if (layout.pipeline > 2) {
    stages.push_back(std::ranges::max(
        std::views::iota(int64_t{1}, layout.pipeline - 1), {},
        [&](int64_t stage) { return layout.blocks(stage, workload_.config.layers).size(); }));
  }
  if (layout.pipeline > 3 && layout.defers()) stages.push_back(layout.pipeline - 2);
  if (layout.pipeline > 1) stages.push_back(layout.pipeline - 1);
  return stages;
}

Memory CostModel::memory(const Choice& choice) {
  Memory most;
  for (const int64_t stage : telling_stages(choice.layout))
    most = std::ranges::max(most, of(choice, stage).memory, {}, &Memory::total);
  return most;
}

}  // namespace lambent::plan
