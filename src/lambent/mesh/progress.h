#pragma once

// The threads that carry out a segment's transfers while the caller computes. Each starts when it
// is first needed, and ends once it is closed and has nothing left. None is joined: a callback that
// it runs may need a lock, such as Python's, that the closing thread holds.

#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include "lambent/mesh/segment.h"

namespace lambent::mesh {

/// Hears how a transfer ended: with null, or with its error.
using Done = std::function<void(const std::exception_ptr&)>;

/// Runs collectives one at a time, in the order given.
class CollectiveQueue : public std::enable_shared_from_this<CollectiveQueue> {
 public:
  using Collective = std::function<void(Segment&)>;

  explicit CollectiveQueue(std::shared_ptr<Segment> segment) : segment_(std::move(segment)) {}

  /// With `now` and nothing queued, it runs on the calling thread.
  void submit(Collective collective, Done done, bool now);
  void drain();
  void close();

 private:
  /// `lock` is held before and after.
  void run_next(std::unique_lock<std::mutex>& lock);

  std::shared_ptr<Segment> segment_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Collective, Done>> waiting_;
  std::thread::id worker_;
  bool busy_ = false, started_ = false, closed_ = false;
};

/// Moves all open sends and receives forward together, so that their order between different
/// pairs cannot deadlock. Between one pair, messages arrive in the order sent.
class Post : public std::enable_shared_from_this<Post> {
 public:
  struct Message {
    bool outgoing;
    int64_t peer, tag;
    Bytes data;
    Done done;
  };

  explicit Post(std::shared_ptr<Segment> segment) : segment_(std::move(segment)) {}

  void submit(Message message);
  void close();

 private:
  struct Transit {
    Message message;
    int64_t header[2];  // the tag and the size
    int64_t moved = 0;  // of the header and then the data
  };

  void serve();
  /// Moves what fits, and says whether that was all.
  bool advance(Transit& transit) const;
  void advance_all(std::list<Transit>& open, uint32_t seen) const;

  std::shared_ptr<Segment> segment_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Transit> submitted_;
  bool started_ = false, closed_ = false;
};

}  // namespace lambent::mesh
