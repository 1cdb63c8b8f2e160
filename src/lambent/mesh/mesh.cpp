#include "lambent/mesh/mesh.h"

#include <algorithm>
#include <map>

#include "lambent/base/error.h"

namespace lambent {

namespace {

/// Joins each rank to its like on the stage that `partner` names, if there is such a stage.
Group pair_with(const std::function<int64_t(int64_t)>& partner, const Mesh& mesh,
                const Cluster& cluster) {
  const int64_t ranks = mesh.world.size();
  const int64_t in_stage = ranks / mesh.layout.pipeline;
  Cluster::Partition partition;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const int64_t other = partner(rank / in_stage) * in_stage + rank % in_stage;
    if (other < 0 || other >= ranks || other == rank) partition.push_back({rank});
    if (other > rank && other < ranks) partition.push_back({rank, other});
  }
  Group joined = cluster.split(partition);
  joined.count_with(mesh.world);
  return joined;
}

void join_stages(Mesh& mesh, const Cluster& cluster) {
  for (const int64_t parity : {0, 1}) {
    const auto neighbour = [=](int64_t s) { return s % 2 == parity ? s + 1 : s - 1; };
    const bool earlier = mesh.stage % 2 == parity;
    (earlier ? mesh.forth.out : mesh.forth.in) = pair_with(neighbour, mesh, cluster);
    (earlier ? mesh.back.in : mesh.back.out) = pair_with(neighbour, mesh, cluster);
  }
  const int64_t last = mesh.layout.pipeline - 1;
  mesh.ends = pair_with([=](int64_t s) { return s % last == 0 ? last - s : s; }, mesh, cluster);
}

}  // namespace

std::pair<std::vector<int64_t>, int64_t> Cluster::find(const Partition& partition, int64_t rank) {
  for (const std::vector<int64_t>& members : partition) {
    const auto place = std::ranges::find(members, rank);
    if (place != members.end()) return {members, place - members.begin()};
  }
  fail("rank ", rank, " is in none of the groups.");
}

Cluster Cluster::imagined(int64_t rank, int64_t size) {
  const auto split = [rank](const Partition& partition) {
    const auto [members, place] = find(partition, rank);
    return Group::imagined(place, std::ssize(members));
  };
  return {Group::imagined(rank, size), split};
}

Mesh::Mesh(const Cluster& cluster, const Layout& layout) : layout(layout), world(cluster.world) {
  require(world.size() == layout.ranks(), "the layout is for ", layout.ranks(),
          " ranks, but there are ", world.size(), ".");
  std::map<std::pair<int64_t, int64_t>, Group> made{{{1, world.size()}, world}};
  // The groups of `size` ranks that are `stride` apart.
  const auto group = [&](int64_t stride, int64_t size) {
    if (size == 1) return Group();
    const auto [place, fresh] = made.try_emplace({stride, size});
    if (!fresh) return place->second;
    Cluster::Partition partition(world.size() / size);
    for (int64_t rank = 0; rank < world.size(); ++rank) {
      partition[rank / (stride * size) * stride + rank % stride].push_back(rank);
    }
    place->second = cluster.split(partition);
    place->second.count_with(world);
    return place->second;
  };
  const int64_t grid = layout.rows * layout.columns;
  columns = group(1, layout.columns);
  rows = group(layout.columns, layout.rows);
  sequence = group(grid, layout.sequence);
  replicas = group(grid, layout.sequence * layout.data);
  const int64_t in_stage = world.size() / layout.pipeline;
  holders = group(layout.columns, in_stage / layout.columns);
  stage = world.rank() / in_stage;
  if (layout.pipeline > 1) join_stages(*this, cluster);
}

}  // namespace lambent
