#pragma once

// A folder with a sound file for each reader that Lambent has written, for tests and the fuzzer.

#include <string>
#include <vector>

#include "lambent/base/system.h"

namespace lambent {

class SampleFiles {
 public:
  explicit SampleFiles(Path folder);
  SampleFiles(const SampleFiles&) = delete;
  SampleFiles& operator=(const SampleFiles&) = delete;
  ~SampleFiles();

  size_t count() const { return samples_.size(); }
  const std::string& sound(size_t sample) const { return samples_[sample].bytes; }

  /// Puts these bytes in the sample's place, and uses all that is read from them. Returns the
  /// message of the Error, if there was one. Any other exception is a fault.
  std::string read(size_t sample, std::string_view bytes) const;

 private:
  struct Sample {
    std::string name, bytes;
    void (*use)(const Path& file);
  };

  Path folder_;
  std::vector<Sample> samples_;
};

}  // namespace lambent
