#pragma once

#include <functional>

#include "lambent/base/layout.h"
#include "lambent/mesh/group.h"

namespace lambent {

/// All the ranks of a job. By default, this process alone.
struct Cluster {
  using Partition = std::vector<std::vector<int64_t>>;

  Group world;
  /// Makes a group of each list of ranks, and returns this rank's. All ranks call it together.
  std::function<Group(const Partition&)> split;

  /// The list that has this rank, and its place there.
  static std::pair<std::vector<int64_t>, int64_t> find(const Partition& partition, int64_t rank);
  /// One rank of `size`, with no peers; see Group::imagined.
  static Cluster imagined(int64_t rank, int64_t size);
};

/// This rank's groups under a layout. Ranks are numbered with the column changing fastest, then
/// the row, the place in the sequence, the data and the stage, so the busiest groups share a
/// machine.
struct Mesh {
  Mesh() = default;
  /// All ranks call it together.
  Mesh(const Cluster& cluster, const Layout& layout);

  /// Which of the layout.batch_parts() shares of a step's sequences this rank works on.
  int64_t batch_part() const {
    return replicas.rank() / layout.sequence * layout.rows + rows.rank();
  }

  bool last_stage() const { return stage + 1 == layout.pipeline; }

  Layout layout;
  int64_t stage = 0;
  Group world;     ///< whose sent_bytes() counts the others' too
  Group columns;   ///< one row of the grid: the same tokens, other features
  Group rows;      ///< one column of the grid: the same features, other sequences
  Group sequence;  ///< the same sequences, other tokens
  Group replicas;  ///< this place in every grid of the stage: the sequence and data axes
  Group holders;   ///< this column in every grid of the stage: rows and replicas
  /// Each is this rank and its like on a neighbouring stage, or this rank alone at an end.
  struct Way {
    Group in, out;
  };
  Way forth, back;
  Group ends;  ///< this place on the first stage and on the last
};

}  // namespace lambent
