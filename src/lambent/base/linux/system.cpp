#include "lambent/base/system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "lambent/base/error.h"

namespace lambent {
namespace {

[[noreturn]] void fail_on(std::string_view action, const Path& path, int code = errno) {
  fail("cannot ", action, " ", path.string(), ": ", std::generic_category().message(code), ".");
}

class ReadDescriptor {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  explicit ReadDescriptor(const Path& path)
      : value_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (value_ < 0) fail_on("read", path);
  }
  ReadDescriptor(const ReadDescriptor&) = delete;
  ReadDescriptor& operator=(const ReadDescriptor&) = delete;
  ~ReadDescriptor() { close(value_); }

  int get() const { return value_; }

 private:
  int value_;
};

void sync_path(const Path& path) {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(ReadDescriptor(path).get()) != 0 && errno != EINVAL) fail_on("write", path);
}

constexpr size_t kSliceBytes = 8 << 20;

/// Sets the disk to work on what was just written, and drops older pages from the cache, so that a
/// checkpoint does not take its own size in memory.
void write_behind(int descriptor, const Path& path) {
  sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
  const off_t old = lseek(descriptor, 0, SEEK_CUR) - static_cast<off_t>(8 * kSliceBytes);
  if (old <= 0) return;
  // A failure is told once, so fsync would not repeat it.
  const int status = sync_file_range(descriptor, 0, old, SYNC_FILE_RANGE_WAIT_BEFORE);
  if (status != 0 && errno != ENOSYS && errno != EINVAL) fail_on("write", path);
  posix_fadvise(descriptor, 0, old, POSIX_FADV_DONTNEED);
}

void move_into_place(const Path& finished, const Path& destination) {
  if (rename(finished.c_str(), destination.c_str()) != 0) fail_on("write", destination);
  sync_path(std::filesystem::absolute(destination).parent_path());
}

}  // namespace

std::byte* map_pages(size_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapped != MAP_FAILED, "out of memory: the system refused ", bytes >> 20U, " MiB more.");
  auto* start = static_cast<std::byte*>(mapped);
  const size_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
  if (lead > 0) munmap(start, lead);
  munmap(start + lead + bytes, kHugePageBytes - lead);
  madvise(start + lead, bytes, MADV_HUGEPAGE);
  return start + lead;
}

void discard_pages(std::byte* start, size_t bytes) {
  const size_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
  if (bytes > lead)
    madvise(start + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes, MADV_DONTNEED);
}

void unmap_pages(std::byte* pages, size_t bytes) { munmap(pages, bytes); }

MappedFile::MappedFile(const Path& path) {
  const ReadDescriptor file(path);
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_on("read", path);
  require(S_ISREG(status.st_mode), path.string(), " is not a regular file.");
  size_ = status.st_size;
  if (size_ == 0) return;
  void* mapped = mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.get(), 0);
  if (mapped == MAP_FAILED) fail_on("read", path);
  data_.reset(static_cast<char*>(mapped), [size = size_](char* data) { munmap(data, size); });
}

OutputFile::OutputFile(Path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(),
                       O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::append ? O_APPEND : O_TRUNC),
                       0666)) {
  if (descriptor_ < 0) fail_on("write", path_);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(std::string_view bytes) {
  const bool large = bytes.size() >= kSliceBytes / 16;
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), kSliceBytes));
    if (written < 0 && errno != EINTR) fail_on("write", path_);
    if (written > 0) bytes.remove_prefix(written);
    if (large) write_behind(descriptor_, path_);
  }
}

void OutputFile::sync() {
  if (fsync(descriptor_) != 0) fail_on("write", path_);
}

bool OutputFile::try_lock() const {
  // A file system without locks (Lustre, by default) must not stop the run.
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void write_file(const Path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.sync();
}

void replace_file(const Path& path, std::string_view bytes) {
  const Path draft = path.parent_path() / concat(".", path.filename().string(), ".partial");
  write_file(draft, bytes);
  move_into_place(draft, path);
}

void PartialFolder::discard(const Path& folder) {
  const PartialFolder bin(folder);
  if (rename(folder.c_str(), bin.path().c_str()) != 0) fail_on("delete", folder);
}

void PartialFolder::clear_away_all(const Path& parent) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(parent, absent)) {
    if (entry.path().filename().string().starts_with(kPrefix)) remove_all(entry.path());
  }
}

PartialFolder::PartialFolder(Path destination) : destination_(std::move(destination)) {
  std::error_code error;
  remove_all(path());  // a killed writer's
  create_directories(path(), error);
  if (error) fail_on("create", path(), error.value());
}

PartialFolder::~PartialFolder() {
  std::error_code ignored;
  remove_all(path(), ignored);
}

void PartialFolder::publish() const {
  sync_path(path());
  move_into_place(path(), destination_);
}

}  // namespace lambent
