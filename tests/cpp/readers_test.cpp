#include <gtest/gtest.h>

#include <array>
#include <random>

#include "sample_files.h"

namespace lambent {
namespace {

/// A few bytes changed or cut, or a word that readers are apt to trip over put in.
std::string damaged(std::string bytes, std::mt19937& random) {
  constexpr std::array kWords{"0",          "-1",    "9223372036854775807",
                              "2147483647", "1e99",  "null",
                              "[]",         "{}",    "\"\"",
                              "true",       "99999", "\\n",
                              "(",          ","};
  for (uint64_t changes = 1 + random() % 3; changes > 0 && !bytes.empty(); --changes) {
    const size_t at = random() % bytes.size();
    const size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size());
    const size_t after = std::min(bytes.find_first_not_of("0123456789.", digit), bytes.size());
    const uint64_t kind = random() % 6;
    if (kind == 0) bytes[at] = static_cast<char>(random());
    if (kind == 1) bytes.erase(at, random() % 8);
    if (kind == 2) bytes.insert(at, kWords[random() % kWords.size()]);
    if (kind > 2) bytes.replace(digit, after - digit, kWords[random() % kWords.size()]);
  }
  return bytes;
}

/// Any exception but ours fails the test.
void expect_one_line_at_most(const SampleFiles& files, size_t sample, const std::string& bytes) {
  SCOPED_TRACE(bytes);
  const std::string message = files.read(sample, bytes);
  EXPECT_EQ(message.find('\n'), std::string::npos) << message;
}

TEST(Readers, AnyDamageGivesAResultOrOneLine) {
  const SampleFiles files(Path(testing::TempDir()) / "lambent-readers");
  std::mt19937 random(0);  // NOLINT(*-random-generator-seed)
  for (size_t sample = 0; sample < files.count(); ++sample) {
    ASSERT_EQ(files.read(sample, files.sound(sample)), "");
    for (int trial = 0; trial < 400; ++trial)
      expect_one_line_at_most(files, sample, damaged(files.sound(sample), random));
  }
}

}  // namespace
}  // namespace lambent
