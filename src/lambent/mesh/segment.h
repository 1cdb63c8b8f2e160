#pragma once

// The memory that a group of ranks on one machine shares, and how they wait for each other in it.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "lambent/base/shared_memory.h"

namespace lambent::mesh {

using Bytes = std::span<std::byte>;

struct SegmentOptions {
  int64_t rank = 0;
  std::vector<int64_t> world_ranks;  ///< of all members, for messages
  std::chrono::milliseconds timeout{};
  bool spin = false;  ///< whether every rank on the machine has a core
};

/// Collectives go in rounds: each rank fills its outbox, all meet, and each reads the others'. Two
/// outboxes alternate, so one meeting a round is enough. Each ordered pair also has a channel.
class Segment {
 public:
  static constexpr int64_t kOutboxBytes = 512 << 10;

  /// A word that ranks sleep on until its count changes.
  struct alignas(128) Bell {
    std::atomic<uint32_t> count, sleepers;

    void ring();
  };

  /// A circular buffer. Only the sender moves `written`, and only the receiver `read`.
  struct Channel {
    alignas(128) std::atomic<int64_t> written;
    alignas(128) std::atomic<int64_t> read;
  };

  /// What a rank believes that a round is for. All must agree.
  struct Purpose {
    char operation[40];
    int64_t bytes;
  };

  static size_t bytes_for(int64_t ranks);

  Segment(std::unique_ptr<SharedMemory> memory, SegmentOptions options);

  int64_t rank() const { return options_.rank; }
  int64_t size() const { return std::ssize(options_.world_ranks); }
  int64_t world_rank(int64_t member) const { return options_.world_ranks[member]; }

  std::byte* outbox() const { return box(rank(), rounds_); }
  void meet(const Purpose& purpose);
  /// What a member left for the last meeting.
  const std::byte* inbox(int64_t member) const { return box(member, rounds_ - 1); }

  Channel& channel(int64_t from, int64_t to) const;
  Bytes channel_bytes(int64_t from, int64_t to) const;
  Bell& channel_bell() const;

  /// Returns once the bell's count is not `seen`. Throws a PeerError if a member that is `awaited`
  /// has gone or failed, or when the time is up.
  void wait(Bell& bell, uint32_t seen, const std::function<bool(int64_t)>& awaited) const;

  /// Ends the others' waits for this rank, which can no longer keep in step.
  void give_up() const;

  /// Counts threads that have nothing to do until a transfer ends. Only then is spinning free.
  std::atomic<int> idle_callers = 0;

 private:
  struct Control;
  struct Seat;

  Control& control() const;
  Seat& seat(int64_t member) const;
  std::byte* box(int64_t member, int64_t round) const;

  std::unique_ptr<SharedMemory> memory_;
  SegmentOptions options_;
  int64_t rounds_ = 0;
};

}  // namespace lambent::mesh
