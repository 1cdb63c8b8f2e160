#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>

#include "lambent/base/pool.h"
#include "lambent/base/random.h"
#include "lambent/base/system.h"

namespace lambent {
namespace {

/// The number after the word `key`, or without a key the file's first.
std::optional<int64_t> number_in(const Path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && word != key && file >> word;) continue;
  int64_t value = 0;
  return file >> value ? std::optional(value) : std::nullopt;
}

/// Containers and Slurm set their limits on this process's control group, or on one above it.
int64_t left_in_control_groups() {
  int64_t least = std::numeric_limits<int64_t>::max();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    for (Path group = Path(line.substr(line.find('/'))).relative_path();;
         group = group.parent_path()) {
      const Path folder = Path(unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory") / group;
      const auto limit = number_in(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
      const auto used = number_in(folder / "memory.stat", unified ? "anon" : "total_rss");
      if (limit) least = std::min(least, *limit - used.value_or(0));
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

int64_t available_memory(int64_t sharers) {
  const int64_t machine = number_in("/proc/meminfo", "MemAvailable:").value_or(INT32_MAX) * 1024;
  int64_t bytes = std::min(machine, left_in_control_groups()) / sharers;
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY) {
    const int64_t mapped = number_in("/proc/self/status", "VmSize:").value_or(0) * 1024;
    bytes = std::min(bytes, static_cast<int64_t>(space.rlim_cur) - mapped - pool::kSegmentBytes);
  }
  return bytes;
}

int64_t resident_memory() { return number_in("/proc/self/status", "VmRSS:").value_or(0) * 1024; }

uint64_t machine_id() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return Key(0).at(boot).bits();
}

}  // namespace lambent
