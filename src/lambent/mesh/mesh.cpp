#include "lambent/mesh/mesh.h"

#include <map>

#include "lambent/base/error.h"

namespace lambent {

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
  holders = group(layout.columns, world.size() / layout.columns);
}

}  // namespace lambent
