#include "lambent/base/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "lambent/base/error.h"

namespace lambent {
namespace {

/// Returns 0, or the error's number.
int move_all(const auto& call, int descriptor, auto bytes, int64_t offset) {
  while (!bytes.empty()) {
    const ssize_t moved = call(descriptor, bytes.data(), bytes.size(), offset);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return moved < 0 ? errno : EIO;
    bytes = bytes.subspan(moved);
    offset += moved;
  }
  return 0;
}

}  // namespace

ScratchFile::ScratchFile(Path folder) : folder_(std::move(folder)) {
  std::string name = (folder_ / ".lambent-offload-XXXXXX").string();
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail_with(errno);
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::fail_with(int code) const {
  fail("cannot offload to ", folder_.string(), ": ", std::generic_category().message(code), ", at ",
       size_ >> 20U, " MiB; make room, or name another folder with --offload-folder.");
}

int64_t ScratchFile::reserve(int64_t bytes) {
  const int64_t offset = std::exchange(size_, size_ + bytes);
  fcntl(descriptor_, F_SETFL, 0);  // where libc stands in for the call, it writes single bytes
  if (const int code = posix_fallocate(descriptor_, offset, bytes)) fail_with(code);
  fcntl(descriptor_, F_SETFL, O_DIRECT);  // a file system that refuses it caches instead
  return offset;
}

void ScratchFile::read(int64_t offset, std::span<std::byte> bytes) const {
  if (const int code = move_all(pread, descriptor_, bytes, offset)) fail_with(code);
}

void ScratchFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  if (const int code = move_all(pwrite, descriptor_, bytes, offset)) fail_with(code);
}

}  // namespace lambent
