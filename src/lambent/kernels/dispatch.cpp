#include "lambent/kernels/dispatch.h"

#include <ATen/Context.h>
#include <ATen/Version.h>

#include <algorithm>
#include <atomic>

#include "lambent/base/error.h"
#include "lambent/kernels/runtime.h"

namespace lambent::kernels {

// cpu/table.cpp, once for each instruction set.
namespace baseline {
extern const Table kTable;
}
namespace avx2 {
extern const Table kTable;
}
namespace avx512 {
extern const Table kTable;
}
namespace avx512_bf16 {
extern const Table kTable;
}

namespace {

struct Build {
  std::string_view name;
  const Table* table;
  bool bf16 = false;
};

#ifdef __x86_64__
/// oneDNN may be absent, or held back by ONEDNN_MAX_CPU_ISA; it tells only by throwing.
bool bf16_tiles_work() {
  const uint32_t zero = 0;
  float product = 0;
  try {
    parallel_tasks(1, [&](int64_t) {
      multiply_tile({1, 1, 1, &zero, 1, &zero, 1, &product, 1, false}, /*bf16=*/true);
    });
    return true;
  } catch (const std::exception&) {
    return false;
  }
}
#endif

const std::vector<Build>& builds() {
  static const std::vector<Build> found = [] {
    std::vector<Build> list;
#ifdef __x86_64__
    const std::string capability = at::get_cpu_capability();
    if (capability == "AVX512") {
      if (__builtin_cpu_supports("avx512bf16") && bf16_tiles_work()) {
        list.push_back({"avx512_bf16", &avx512_bf16::kTable, true});
      }
      list.push_back({"avx512", &avx512::kTable});
    }
    if (capability.starts_with("AVX")) list.push_back({"avx2", &avx2::kTable});
#endif
    list.push_back({"baseline", &baseline::kTable});
    list.push_back({"aten", nullptr});
    return list;
  }();
  return found;
}

std::atomic<size_t> chosen = 0;

const Build& current() {
  const size_t index = chosen;
  // torch.backends.mkldnn.enabled = False takes the bf16 tiles away at any time.
  const bool lost = builds()[index].bf16 && !at::globalContext().userEnabledMkldnn();
  return builds()[lost ? index + 1 : index];
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : builds()) names.emplace_back(build.name);
  return names;
}

std::string instruction_set() { return std::string(current().name); }

void set_instruction_set(std::string_view name) {
  const auto build = std::ranges::find(builds(), name, &Build::name);
  require(build != builds().end(), "this machine cannot run the instruction set '", name, "'; use ",
          alternatives(instruction_sets()), ".");
  chosen = build - builds().begin();
}

const Table* cpu_table() { return current().table; }

bool has_bf16_arithmetic() { return current().bf16; }

}  // namespace lambent::kernels
