#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>

namespace lambent {

/// The cores that this process may run on.
int64_t usable_cores();

/// While one lives, SIGTERM, SIGUSR1 and the first SIGINT are noted instead of ending the process.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The number of the first that came, or 0.
  static int received();

 private:
  std::list<std::function<void()>> restore_;
};

/// A copy of this process that runs one function. It dies with this object, or with the thread
/// that made it.
class ChildProcess {
 public:
  struct Ending {
    std::string answer;  ///< what the function returned; empty if it did not
    std::string cause;   ///< otherwise, as "was killed by signal 9 (Killed)"
  };

  /// `prepare` runs on the child's first thread. `body` gets a new one, since OpenMP hangs on a
  /// thread that used it before the fork.
  ChildProcess(const std::function<void()>& prepare, const std::function<std::string()>& body);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// Empty while it runs. Never waits.
  const std::optional<Ending>& ending();
  /// Sends one of the StopSignals.
  void ask_to_stop() const;

  /// Returns when one of them may have ended, or after `limit`.
  static void wait_for_any(const std::list<ChildProcess>& children,
                           std::chrono::milliseconds limit);

 private:
  void read_answer();

  int id_ = 0;
  int pipe_ = -1;
  std::string answer_;
  std::optional<Ending> ending_;
};

}  // namespace lambent
