// The first byte of an input picks the file that the rest stands in for.

#include <unistd.h>

#include "../cpp/sample_files.h"

namespace {

const lambent::SampleFiles& files() {
  static const lambent::SampleFiles kFiles("samples-" + std::to_string(getpid()));
  return kFiles;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  for (size_t i = 0; i < files().count(); ++i)
    lambent::write_file("corpus/sound-" + std::to_string(i),
                        static_cast<char>(i) + files().sound(i));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size > 0) files().read(static_cast<uint8_t>(data[0]) % files().count(), {data + 1, size - 1});
  return 0;
}
