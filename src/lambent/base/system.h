#pragma once

// What Lambent asks of the operating system. A port replaces the folder linux/.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace lambent {

using Path = std::filesystem::path;

constexpr size_t kHugePageBytes = size_t{2} << 20U;

/// Untouched memory, on huge pages where the system gives them. `bytes` is a multiple of their
/// size.
std::byte* map_pages(size_t bytes);
void unmap_pages(std::byte* pages, size_t bytes);
/// Gives back the whole huge pages among these bytes. They stay mapped, and lose their values.
void discard_pages(std::byte* start, size_t bytes);

/// The bytes that this process may still take, if `sharers` like it split what the machine has
/// left.
int64_t available_memory(int64_t sharers);
/// What this process has in memory now.
int64_t resident_memory();
/// The same for all processes that share their memory.
uint64_t machine_id();

/// A whole file, read-only. Copies share the mapping.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);

  const char* data() const { return data_.get(); }
  size_t size() const { return size_; }
  std::string_view text() const { return {data(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

/// A file open for writing, whose every failure is an Error that names it.
class OutputFile {
 public:
  enum class Mode : uint8_t { create, append };

  explicit OutputFile(Path path, Mode mode = Mode::create);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  /// Returns once the bytes are on the disk.
  void sync();
  /// Takes a lock that ends with this object or its process. False if another holds it.
  bool try_lock() const;

 private:
  Path path_;
  int descriptor_;
};

/// Writes a whole file and syncs it.
void write_file(const Path& path, std::string_view bytes);

/// The same, so that the old file or the new survives a kill or a power cut, whole.
void replace_file(const Path& path, std::string_view bytes);

/// A folder that is filled under a hidden name, and appears whole or not at all.
class PartialFolder {
 public:
  /// A name of its own, since an NFS client may go on taking an old name to the renamed folder.
  static Path path_for(const Path& destination) {
    return destination.parent_path() / (kPrefix + destination.filename().string());
  }
  /// Deletes a folder so that it is never seen half gone.
  static void discard(const Path& folder);
  /// Deletes what killed writers left in a folder in which no one else is writing.
  static void clear_away_all(const Path& parent);

  explicit PartialFolder(Path destination);
  PartialFolder(const PartialFolder&) = delete;
  PartialFolder& operator=(const PartialFolder&) = delete;
  ~PartialFolder();

  Path path() const { return path_for(destination_); }
  /// Its files must already be on the disk.
  void publish() const;

 private:
  static constexpr const char* kPrefix = ".partial-";

  Path destination_;
};

}  // namespace lambent
