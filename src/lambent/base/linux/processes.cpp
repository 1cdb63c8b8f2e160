#include "lambent/base/processes.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

#include "lambent/base/error.h"

namespace lambent {
namespace {

std::atomic<int> first_signal = 0;
struct sigaction second_interrupt{};

void note_signal(int number) {
  if (number == SIGINT) sigaction(SIGINT, &second_interrupt, nullptr);
  int none = 0;
  first_signal.compare_exchange_strong(none, number);
}

[[noreturn]] void live_as_child(int pipe, const std::function<std::string()>& body) {
  std::string answer;
  std::thread([&] { answer = body(); }).join();
  std::fflush(nullptr);
  for (std::string_view left = answer; !left.empty();) {
    const ssize_t written = write(pipe, left.data(), left.size());
    if (written < 0 && errno != EINTR) _exit(1);
    if (written > 0) left.remove_prefix(written);
  }
  _exit(0);  // the parent's destructors and exit handlers are not ours to run
}

}  // namespace

int64_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : std::thread::hardware_concurrency();
}

StopSignals::StopSignals() {
  for (const int number : {SIGTERM, SIGUSR1, SIGINT}) {
    struct sigaction action{};
    struct sigaction before{};
    action.sa_handler = note_signal;
    action.sa_flags = SA_RESTART;
    if (number == SIGINT) sigaction(number, nullptr, &second_interrupt);
    sigaction(number, &action, &before);
    restore_.emplace_back([number, before] { sigaction(number, &before, nullptr); });
  }
}

StopSignals::~StopSignals() {
  for (const auto& restore : restore_) restore();
  first_signal = 0;
}

int StopSignals::received() { return first_signal; }

ChildProcess::ChildProcess(const std::function<void()>& prepare,
                           const std::function<std::string()>& body) {
  const auto refuse = [](int code) {
    fail("cannot start a rank: ", std::generic_category().message(code), ".");
  };
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) refuse(errno);
  const pid_t parent = getpid();
  std::fflush(nullptr);
  id_ = fork();
  const int code = errno;
  if (id_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    if (prepare) prepare();
    live_as_child(ends[1], body);
  }
  close(ends[1]);
  pipe_ = ends[0];
  if (id_ < 0) {
    close(pipe_);
    refuse(code);
  }
  fcntl(pipe_, F_SETFL, O_NONBLOCK);
}

ChildProcess::~ChildProcess() {
  if (!ending_) {
    kill(id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  if (pipe_ >= 0) close(pipe_);
}

void ChildProcess::read_answer() {
  std::vector<char> block(65536);
  while (pipe_ >= 0) {
    const ssize_t count = read(pipe_, block.data(), block.size());
    if (count < 0) return;
    answer_.append(block.data(), count);
    if (count == 0) close(std::exchange(pipe_, -1));
  }
}

const std::optional<ChildProcess::Ending>& ChildProcess::ending() {
  if (ending_) return ending_;
  int status = 0;
  const bool ended = waitpid(id_, &status, WNOHANG) != 0;
  read_answer();
  if (!ended) return ending_;
  if (WIFSIGNALED(status)) {
    const int number = WTERMSIG(status);
    return ending_ = {.cause =
                          concat("was killed by signal ", number, " (", strsignal(number), ")",
                                 number == SIGKILL ? ", as happens when memory runs out" : "")};
  }
  return ending_ = {std::move(answer_), concat("exited with status ", WEXITSTATUS(status))};
}

void ChildProcess::ask_to_stop() const {
  if (!ending_) kill(id_, SIGUSR1);
}

void ChildProcess::wait_for_any(const std::list<ChildProcess>& children,
                                std::chrono::milliseconds limit) {
  std::vector<pollfd> pipes;
  for (const ChildProcess& child : children) {
    if (child.ending_) continue;
    if (child.pipe_ < 0) limit = std::chrono::milliseconds(1);  // it is exiting
    pipes.push_back({.fd = child.pipe_, .events = POLLIN});
  }
  poll(pipes.data(), pipes.size(), static_cast<int>(limit.count()));
}

}  // namespace lambent
