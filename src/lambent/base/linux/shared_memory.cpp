#include "lambent/base/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "lambent/base/error.h"

namespace lambent {
namespace {

flock seat_lock(int64_t seat) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = seat, .l_len = 1};
}

}  // namespace

SharedMemory::SharedMemory(size_t bytes) : size_(bytes) {
  std::random_device entropy;
  const std::string name = concat("lambent-", entropy(), entropy());
  descriptor_ = memfd_create(name.c_str(), MFD_CLOEXEC);
  address_ = concat("/proc/", getpid(), "/fd/", descriptor_, " ", name);
  int code = descriptor_ < 0 || fchmod(descriptor_, S_IRUSR | S_IWUSR) != 0 ? errno : EINTR;
  while (code == EINTR) code = posix_fallocate(descriptor_, 0, static_cast<off_t>(bytes));
  if (code != 0) {
    close(descriptor_);
    fail("cannot reserve ", bytes >> 20U,
         " MiB of shared memory: ", std::generic_category().message(code), ".");
  }
  map();
}

SharedMemory::SharedMemory(const std::string& address) : address_(address) {
  const std::string link = address.substr(0, address.find(' '));
  // On another machine the same link could lead to any file, so look before opening it.
  std::error_code unreadable;
  const bool ours = std::filesystem::read_symlink(link, unreadable)
                        .string()
                        .find(address.substr(link.size() + 1)) != std::string::npos;
  descriptor_ = ours ? open(link.c_str(), O_RDWR | O_CLOEXEC) : -1;
  require(descriptor_ >= 0,
          "cannot share memory with the first rank: it has stopped, or it runs on another machine, "
          "in another container or as another user; use Gloo between those.");
  size_ = lseek(descriptor_, 0, SEEK_END);
  map();
}

void SharedMemory::map() {
  void* mapped =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor_, 0);
  if (mapped == MAP_FAILED) {
    close(descriptor_);
    fail("out of memory: the system refused ", size_ >> 20U, " MiB of shared memory.");
  }
  data_ = static_cast<std::byte*>(mapped);
}

SharedMemory::~SharedMemory() {
  munmap(data_, size_);
  close(descriptor_);
}

// A process's own lock, which a forked data loader does not inherit and so cannot keep alive.
void SharedMemory::take_seat(int64_t seat) const {
  flock lock = seat_lock(seat);
  require(fcntl(descriptor_, F_SETLK, &lock) == 0, "two processes both claim to be rank ", seat,
          ".");
}

bool SharedMemory::seat_is_taken(int64_t seat) const {
  flock lock = seat_lock(seat);
  return fcntl(descriptor_, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

void sleep_on(const std::atomic<uint32_t>& word, uint32_t seen, std::chrono::milliseconds limit) {
  const timespec time{.tv_sec = limit.count() / 1000, .tv_nsec = limit.count() % 1000 * 1'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &time);
}

void wake_all(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT32_MAX);
}

}  // namespace lambent
