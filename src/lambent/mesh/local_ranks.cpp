#include "lambent/mesh/local_ranks.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "lambent/base/error.h"
#include "lambent/mesh/shared_backend.h"

namespace lambent {
namespace {

using namespace std::chrono_literals;

Group join(std::unique_ptr<SharedMemory> memory, mesh::SegmentOptions options) {
  return {mesh::shared_backend(std::move(memory), std::move(options)), at::kCPU};
}

/// The first member of each group creates its memory, and tells the others where it is.
Group split_world(const Group& world, mesh::SegmentOptions options,
                  const Cluster::Partition& partition) {
  std::tie(options.world_ranks, options.rank) = Cluster::find(partition, world.rank());
  std::unique_ptr<SharedMemory> memory;
  std::vector<int64_t> address(16);
  if (options.rank == 0) {
    memory =
        std::make_unique<SharedMemory>(mesh::Segment::bytes_for(std::ssize(options.world_ranks)));
    memory->address().copy(reinterpret_cast<char*>(address.data()), 127);
  }
  address = world.share(address)[options.world_ranks[0]];
  if (!memory)
    memory =
        std::make_unique<SharedMemory>(std::string(reinterpret_cast<const char*>(address.data())));
  return join(std::move(memory), options);
}

/// How a rank ended. It crosses the pipe as the kind, the suspect, a space and the text.
struct Outcome {
  static constexpr char kReturned = 'R', kFailed = 'F', kLostPeer = 'P';

  char kind = 0;  // while it runs
  int64_t suspect = -1;
  std::string text;

  std::string encoded() const { return concat(kind, suspect, " ") + text; }

  static Outcome of(int64_t rank, const ChildProcess::Ending& ending) {
    const std::string& answer = ending.answer;
    if (answer.empty()) return {kFailed, -1, concat("rank ", rank, " ", ending.cause, ".")};
    return {answer[0], std::stol(answer.substr(1, 20)), answer.substr(answer.find(' ') + 1)};
  }
};

Outcome run_rank(const std::string& address, const mesh::SegmentOptions& options,
                 const LocalRanks::Body& body) {
  try {
    const Group world = join(std::make_unique<SharedMemory>(address), options);
    const auto split = [&](const auto& partition) {
      return split_world(world, options, partition);
    };
    return {Outcome::kReturned, -1, body({world, split})};
  } catch (const PeerError& error) {
    return {Outcome::kLostPeer, error.peer, error.what()};
  } catch (const std::exception& error) {
    return {Outcome::kFailed, -1, concat("rank ", options.rank, ": ", error.what())};
  }
}

/// Throws for the rank that caused a failure. One that only lost a peer leads to that peer, which
/// is given a little time to tell its side.
void throw_first_cause(const std::vector<Outcome>& outcomes, bool patient) {
  if (const auto failed = std::ranges::find(outcomes, Outcome::kFailed, &Outcome::kind);
      failed != outcomes.end())
    fail(failed->text);
  const auto lost = std::ranges::find(outcomes, Outcome::kLostPeer, &Outcome::kind);
  if (lost == outcomes.end() || patient) return;
  const Outcome* nearest = &*lost;
  for (size_t hops = 0; hops < outcomes.size() && nearest->suspect >= 0; ++hops) {
    if (outcomes[nearest->suspect].kind == Outcome::kLostPeer)
      nearest = &outcomes[nearest->suspect];
  }
  fail(nearest->text);
}

}  // namespace

LocalRanks::LocalRanks(const LocalRankOptions& options, const Body& body)
    : memory_(mesh::Segment::bytes_for(checked_local_ranks(options.ranks))) {
  mesh::SegmentOptions segment{
      .timeout = std::chrono::milliseconds(static_cast<int64_t>(options.timeout * 1000)),
      .spin = options.ranks <= usable_cores()};
  for (int64_t rank = 0; rank < options.ranks; ++rank) segment.world_ranks.push_back(rank);
  const int64_t threads = at::get_num_threads();
  for (; segment.rank < options.ranks; ++segment.rank) {
    children_.emplace_back(options.after_fork, [&] {
      at::set_num_threads(static_cast<int>(std::max<int64_t>(threads / options.ranks, 1)));
      return run_rank(memory_.address(), segment, body).encoded();
    });
  }
}

std::vector<std::string> LocalRanks::wait(const std::function<void()>& meanwhile) {
  const auto stop_all = c10::make_scope_exit([&] { children_.clear(); });
  std::vector<Outcome> outcomes(children_.size());
  auto all_well_at = std::chrono::steady_clock::now();
  bool asked = false;
  while (std::ranges::count(outcomes, 0, &Outcome::kind) > 0) {
    ChildProcess::wait_for_any(children_, 100ms);
    if (meanwhile) meanwhile();
    const bool ask = StopSignals::received() != 0 && !std::exchange(asked, true);
    for (int64_t rank = 0; ChildProcess& child : children_) {
      if (ask) child.ask_to_stop();
      if (outcomes[rank].kind == 0 && child.ending())
        outcomes[rank] = Outcome::of(rank, *child.ending());
      ++rank;
    }
    const auto now = std::chrono::steady_clock::now();
    if (std::ranges::count(outcomes, Outcome::kLostPeer, &Outcome::kind) == 0) all_well_at = now;
    throw_first_cause(outcomes, /*patient=*/now - all_well_at < 3s);
  }
  throw_first_cause(outcomes, /*patient=*/false);
  std::vector<std::string> answers;
  for (Outcome& outcome : outcomes) answers.push_back(std::move(outcome.text));
  return answers;
}

}  // namespace lambent
