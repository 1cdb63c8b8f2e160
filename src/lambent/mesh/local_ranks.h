#pragma once

#include "lambent/base/processes.h"
#include "lambent/base/shared_memory.h"
#include "lambent/mesh/mesh.h"

namespace lambent {

struct LocalRankOptions {
  int64_t ranks = 1;
  double timeout = LayoutOptions().timeout;  ///< seconds that a rank waits for another
  std::function<void()> after_fork;          ///< runs first in each rank
};

/// Ranks on this machine. Each is a fork of this process, with its share of the threads, that runs
/// `body`; they talk through shared memory, and open no socket.
///
///   LocalRanks({.ranks = 4}, [&](const Cluster& cluster) {
///     Trainer(options, {}, cluster).run();
///     return "";
///   }).wait();
///
/// No rank outlives this object or the thread that made it.
class LocalRanks {
 public:
  using Body = std::function<std::string(const Cluster&)>;

  LocalRanks(const LocalRankOptions& options, const Body& body);

  /// What each rank returned. If one throws or dies, this stops the others and throws one Error
  /// that names it. It passes StopSignals on, and calls `meanwhile` ten times a second.
  std::vector<std::string> wait(const std::function<void()>& meanwhile = {});

 private:
  SharedMemory memory_;
  std::list<ChildProcess> children_;
};

}  // namespace lambent
