#include "lambent/mesh/progress.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>
#include <utility>

#include "lambent/base/error.h"

namespace lambent::mesh {

void CollectiveQueue::submit(Collective collective, Done done, bool now) {
  std::unique_lock lock(mutex_);
  waiting_.emplace_back(std::move(collective), std::move(done));
  // A future's callback runs on the worker, and may wait for this, as DDP's PowerSGD hook does.
  if (std::this_thread::get_id() == worker_) {
    while (!waiting_.empty()) busy_ ? changed_.wait(lock) : run_next(lock);
    return;
  }
  if (now && !busy_ && waiting_.size() == 1) {
    ++segment_->idle_callers;
    run_next(lock);
    --segment_->idle_callers;
    if (waiting_.empty()) return;
  }
  if (!std::exchange(started_, true)) {
    std::thread([self = shared_from_this()] {
      std::unique_lock held(self->mutex_);
      self->worker_ = std::this_thread::get_id();
      while (!self->closed_ || !self->waiting_.empty()) {
        self->busy_ || self->waiting_.empty() ? self->changed_.wait(held) : self->run_next(held);
        self->changed_.notify_all();
      }
    }).detach();
  }
  lock.unlock();
  changed_.notify_all();
}

void CollectiveQueue::run_next(std::unique_lock<std::mutex>& lock) {
  auto [collective, done] = std::move(waiting_.front());
  waiting_.pop_front();
  busy_ = true;
  lock.unlock();
  std::exception_ptr error;
  try {
    collective(*segment_);
  } catch (const std::exception&) {
    error = std::current_exception();
    segment_->give_up();
  }
  collective = nullptr;  // its buffers are free by the time that the caller wakes
  lock.lock();
  busy_ = false;
  lock.unlock();
  std::exchange(done, nullptr)(error);
  lock.lock();
}

void CollectiveQueue::drain() {
  std::unique_lock lock(mutex_);
  while (busy_ || !waiting_.empty()) changed_.wait_for(lock, std::chrono::milliseconds(1));
}

void CollectiveQueue::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void Post::submit(Message message) {
  const std::scoped_lock lock(mutex_);
  submitted_.push_back({message, {message.tag, std::ssize(message.data)}});
  if (!std::exchange(started_, true))
    std::thread([self = shared_from_this()] { self->serve(); }).detach();
  changed_.notify_all();
  segment_->channel_bell().ring();
}

void Post::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void Post::serve() {
  std::list<Transit> open;
  while (true) {
    uint32_t seen = 0;
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return closed_ || !open.empty() || !submitted_.empty(); });
      open.splice(open.end(), submitted_);
      seen = segment_->channel_bell().count;
    }
    if (open.empty()) return;
    try {
      advance_all(open, seen);
    } catch (const std::exception&) {
      segment_->give_up();
      for (const Transit& transit : std::exchange(open, {}))
        transit.message.done(std::current_exception());
    }
  }
}

void Post::advance_all(std::list<Transit>& open, uint32_t seen) const {
  std::set<std::pair<int64_t, bool>> blocked;
  open.remove_if([&](Transit& transit) {
    const std::pair lane(transit.message.peer, transit.message.outgoing);
    if (blocked.contains(lane) || !advance(transit)) {
      blocked.insert(lane);
      return false;
    }
    std::exchange(transit.message.done, [](const auto& /*error*/) {})(nullptr);
    return true;
  });
  if (open.empty()) return;
  segment_->wait(segment_->channel_bell(), seen, [&](int64_t member) {
    return blocked.contains({member, true}) || blocked.contains({member, false});
  });
}

bool Post::advance(Transit& transit) const {
  const Message& m = transit.message;
  const auto [from, to] =
      m.outgoing ? std::pair(segment_->rank(), m.peer) : std::pair(m.peer, segment_->rank());
  Segment::Channel& channel = segment_->channel(from, to);
  const Bytes ring = segment_->channel_bytes(from, to);
  std::atomic<int64_t>& mine = m.outgoing ? channel.written : channel.read;
  const Bytes header = std::as_writable_bytes(std::span(transit.header));
  while (true) {
    const bool in_header = transit.moved < std::ssize(header);
    require(in_header || (transit.header[0] == m.tag && transit.header[1] == std::ssize(m.data)),
            "recv: rank ", segment_->world_rank(from), " sent ", transit.header[1],
            " bytes with tag ", transit.header[0], " next, not ", m.data.size(), " with tag ",
            m.tag, "; messages arrive in the order sent.");
    const Bytes left =
        in_header ? header.subspan(transit.moved) : m.data.subspan(transit.moved - header.size());
    if (left.empty()) return true;
    const int64_t filled = channel.written - channel.read;
    const int64_t at = mine % std::ssize(ring);
    // A quarter at a time, so that both ends copy at once.
    const int64_t count =
        std::min({std::ssize(left), m.outgoing ? std::ssize(ring) - filled : filled,
                  std::ssize(ring) - at, std::ssize(ring) / 4});
    if (count == 0) return false;
    m.outgoing ? std::memcpy(&ring[at], left.data(), count)
               : std::memcpy(left.data(), &ring[at], count);
    mine += count;
    transit.moved += count;
    segment_->channel_bell().ring();
  }
}

}  // namespace lambent::mesh
