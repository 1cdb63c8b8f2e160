#include "lambent/mesh/rounds.h"

#include <algorithm>
#include <cstring>

#include "lambent/base/arithmetic.h"
#include "lambent/base/error.h"

namespace lambent::mesh {
namespace {

/// Cuts fall on cache lines, and so between elements.
constexpr int64_t kLine = 64;

Segment::Purpose purpose_of(std::string_view operation, int64_t bytes) {
  Segment::Purpose purpose{.bytes = bytes};
  operation.copy(purpose.operation, sizeof(purpose.operation) - 1);
  return purpose;
}

/// Up to `count` bytes from `first` on.
Bytes window(Bytes all, int64_t first, int64_t count) {
  first = std::min(first, std::ssize(all));
  return all.subspan(first, std::min(count, std::ssize(all) - first));
}

void put(std::byte* to, Bytes from) {
  if (!from.empty() && to != from.data()) std::memcpy(to, from.data(), from.size());
}

void get(Bytes to, const std::byte* from) {
  if (!to.empty()) std::memcpy(to.data(), from, to.size());
}

/// The bytes of an outbox for each member.
int64_t pigeonhole(const Segment& segment) {
  return Segment::kOutboxBytes / segment.size() / kLine * kLine;
}

/// Reduces `own` with what the others left at `offset` in their outboxes.
void reduce_inboxes(const Segment& segment, const Reduction& reduction, int64_t offset,
                    const std::byte* own, Bytes out) {
  std::vector<const std::byte*> parts(segment.size());
  for (int64_t m = 0; m < segment.size(); ++m)
    parts[m] = m == segment.rank() ? own : segment.inbox(m) + offset;
  if (!out.empty()) reduction.apply(parts, out);
}

}  // namespace

void exchange(Segment& segment, std::string_view operation, std::span<const Bytes> sends,
              std::span<const Bytes> receives) {
  struct Sizes {
    int64_t for_reader, longest;
  };
  const int64_t me = segment.rank();
  const int64_t hole = pigeonhole(segment);
  const int64_t step = hole - kLine;  // the first line holds the sizes
  int64_t longest = 0;
  for (int64_t m = 0; m < segment.size(); ++m)
    longest = std::max(longest, m == me ? 0 : std::ssize(sends[m]));
  const auto check = [&](int64_t from, int64_t sent) {
    require(sent == std::ssize(receives[from]), operation, ": rank ", segment.world_rank(from),
            " sent ", sent, " bytes to rank ", segment.world_rank(me), ", which expected ",
            receives[from].size(), ".");
  };
  check(me, std::ssize(sends[me]));

  for (int64_t first = 0; first == 0 || first < longest; first += step) {
    for (int64_t m = 0; m < segment.size(); ++m) {
      if (m == me) continue;
      *reinterpret_cast<Sizes*>(segment.outbox() + m * hole) = {std::ssize(sends[m]), longest};
      put(segment.outbox() + m * hole + kLine, window(sends[m], first, step));
    }
    segment.meet(purpose_of(operation, 0));
    for (int64_t m = 0; m < segment.size(); ++m) {
      if (m == me) continue;
      const Sizes sizes = *reinterpret_cast<const Sizes*>(segment.inbox(m) + me * hole);
      check(m, sizes.for_reader);
      longest = std::max(longest, sizes.longest);
      get(window(receives[m], first, step), segment.inbox(m) + me * hole + kLine);
    }
  }
  put(receives[me].data(), sends[me]);
}

void share(Segment& segment, std::string_view operation, int64_t bytes, Bytes mine,
           std::span<const Bytes> receives) {
  constexpr int64_t kStep = Segment::kOutboxBytes;
  for (int64_t first = 0; first == 0 || first < bytes; first += kStep) {
    put(segment.outbox(), window(mine, first, kStep));
    if (!receives[segment.rank()].empty())
      put(receives[segment.rank()].data() + first, window(mine, first, kStep));
    segment.meet(purpose_of(operation, bytes));
    for (int64_t m = 0; m < segment.size(); ++m) {
      if (m != segment.rank()) get(window(receives[m], first, kStep), segment.inbox(m));
    }
  }
}

void reduce_scatter(Segment& segment, const Reduction& reduction, std::span<const Bytes> parts,
                    Bytes out) {
  const int64_t me = segment.rank();
  const int64_t hole = pigeonhole(segment);
  const auto purpose = purpose_of("reduce_scatter " + reduction.name, std::ssize(out));
  for (int64_t first = 0; first == 0 || first < std::ssize(out); first += hole) {
    for (int64_t m = 0; m < segment.size(); ++m) {
      if (m != me) put(segment.outbox() + m * hole, window(parts[m], first, hole));
    }
    segment.meet(purpose);
    reduce_inboxes(segment, reduction, me * hole, parts[me].data() + first,
                   window(out, first, hole));
  }
}

void all_reduce(Segment& segment, const Reduction& reduction, Bytes data) {
  const auto purpose = purpose_of("all_reduce " + reduction.name, std::ssize(data));
  constexpr int64_t kShort = 64 << 10;
  if (std::ssize(data) * (segment.size() - 1) <= kShort &&
      std::ssize(data) <= kShort) {  // one round: each rank reduces it all
    put(segment.outbox(), data);
    segment.meet(purpose);
    reduce_inboxes(segment, reduction, 0, data.data(), data);
    return;
  }
  const int64_t me = segment.rank();
  const int64_t step = pigeonhole(segment) * segment.size();
  for (int64_t first = 0; first < std::ssize(data); first += step) {
    const Bytes chunk = window(data, first, step);
    const int64_t each = round_up(ceil_div(std::ssize(chunk), segment.size()), kLine);
    const auto part = [&](int64_t m) { return window(chunk, m * each, each); };
    for (int64_t m = 0; m < segment.size(); ++m) {
      if (m != me) put(segment.outbox() + m * each, part(m));
    }
    segment.meet(purpose);
    reduce_inboxes(segment, reduction, me * each, part(me).data(), part(me));
    put(segment.outbox(), part(me));
    segment.meet(purpose);
    for (int64_t m = 0; m < segment.size(); ++m) {
      if (m != me) get(part(m), segment.inbox(m));
    }
  }
}

}  // namespace lambent::mesh
