#include "lambent/mesh/segment.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "lambent/base/arithmetic.h"
#include "lambent/base/error.h"

namespace lambent::mesh {
namespace {

using namespace std::chrono_literals;

/// The parts of the segment: the control block, seats, channels' counters, outboxes, channels'
/// bytes.
struct Offsets {
  static constexpr int64_t kSlot = 512;

  explicit Offsets(int64_t ranks)
      : channels((1 + ranks) * kSlot),
        outboxes(round_up(channels + ranks * ranks * kSlot, 4096)),
        channel_bytes(outboxes + 2 * ranks * Segment::kOutboxBytes),
        channel_size(round_up(2 * Segment::kOutboxBytes / ranks, 4096)),
        end(channel_bytes + ranks * ranks * channel_size) {}

  int64_t channels, outboxes, channel_bytes, channel_size, end;
};

}  // namespace

struct Segment::Control {
  alignas(128) std::atomic<int64_t> arrivals;
  Bell meetings, channels;
};

struct Segment::Seat {
  std::atomic<int64_t> rounds;
  std::atomic<bool> joined, failed;
  Purpose purposes[2];
};

void Segment::Bell::ring() {
  ++count;
  if (sleepers > 0) wake_all(count);
}

size_t Segment::bytes_for(int64_t ranks) {
  static_assert(std::max({sizeof(Control), sizeof(Seat), sizeof(Channel)}) <= Offsets::kSlot);
  return Offsets(ranks).end;
}

Segment::Segment(std::unique_ptr<SharedMemory> memory, SegmentOptions options)
    : memory_(std::move(memory)), options_(std::move(options)) {
  require(memory_->size() == bytes_for(size()), "the ranks disagree on the size of their group.");
  memory_->take_seat(rank());
  seat(rank()).joined = true;
  meet({"joining", 0});  // the memory's creator may leave only once all have opened it
}

Segment::Control& Segment::control() const { return *reinterpret_cast<Control*>(memory_->data()); }

Segment::Seat& Segment::seat(int64_t member) const {
  return *reinterpret_cast<Seat*>(memory_->data() + (1 + member) * Offsets::kSlot);
}

std::byte* Segment::box(int64_t member, int64_t round) const {
  return memory_->data() + Offsets(size()).outboxes + (2 * member + round % 2) * kOutboxBytes;
}

Segment::Channel& Segment::channel(int64_t from, int64_t to) const {
  return *reinterpret_cast<Channel*>(memory_->data() + Offsets(size()).channels +
                                     (from * size() + to) * Offsets::kSlot);
}

Bytes Segment::channel_bytes(int64_t from, int64_t to) const {
  const Offsets at(size());
  return {memory_->data() + at.channel_bytes + (from * size() + to) * at.channel_size,
          static_cast<size_t>(at.channel_size)};
}

Segment::Bell& Segment::channel_bell() const { return control().channels; }

void Segment::give_up() const { seat(rank()).failed = true; }

void Segment::meet(const Purpose& purpose) {
  require(!seat(rank()).failed,
          "an earlier collective of this group failed, so it cannot be used.");
  const int64_t round = rounds_++;
  seat(rank()).purposes[round % 2] = purpose;
  seat(rank()).rounds = rounds_;
  if (++control().arrivals == rounds_ * size()) {
    control().meetings.ring();
  } else {
    wait(control().meetings, static_cast<uint32_t>(round),
         [&](int64_t member) { return seat(member).rounds <= round; });
  }
  for (int64_t member = 0; member < size(); ++member) {
    const Purpose& other = seat(member).purposes[round % 2];
    require(other.bytes == purpose.bytes && std::strcmp(other.operation, purpose.operation) == 0,
            "the ranks are out of step: rank ", world_rank(rank()), " called ", purpose.operation,
            " on ", purpose.bytes, " bytes, and rank ", world_rank(member), " ", other.operation,
            " on ", other.bytes, ".");
  }
}

void Segment::wait(Bell& bell, uint32_t seen, const std::function<bool(int64_t)>& awaited) const {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  while (options_.spin && idle_callers > 0 && bell.count == seen) {
    const auto waited = Clock::now() - start;
    if (waited > 2ms) break;
    if (waited > 5us) std::this_thread::yield();  // the peer may be queued on this very core
  }
  while (bell.count == seen) {
    ++bell.sleepers;
    sleep_on(bell.count, seen, 100ms);
    --bell.sleepers;
    const bool late = Clock::now() - start > options_.timeout;
    for (int64_t member = 0; member < size() && bell.count == seen; ++member) {
      const bool gone =
          seat(member).failed || (seat(member).joined && !memory_->seat_is_taken(member));
      if (!(gone || late) || !awaited(member) || bell.count != seen) continue;
      const int64_t name = world_rank(member);
      if (gone) throw PeerError(name, concat("rank ", name, " has stopped."));
      throw PeerError(name, concat("rank ", name, " did not answer within ",
                                   std::chrono::duration<double>(options_.timeout).count(), " s."));
    }
    // All have arrived, but the last may have died before it could ring.
    if (Clock::now() - start > 2 * options_.timeout + 1s)
      throw PeerError(-1, "a rank stopped in the middle of a collective.");
  }
}

}  // namespace lambent::mesh
