#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lambent/kernels/kernels.h"

namespace lambent::kernels {

/// The builds of the kernels that this machine can run, best first. The last is "aten": no
/// kernels, so that each operation takes its plain ATen form, as on a device that has none.
std::vector<std::string> instruction_sets();

/// The one in use: the best, within the limit that ATEN_CPU_CAPABILITY sets for torch.
std::string instruction_set();
void set_instruction_set(std::string_view name);

/// Null for "aten".
const Table* cpu_table();

/// Null if Lambent was built without CUDA.
const CardTable* cuda_table();

/// Whether bf16 products are faster than fp32 ones here.
bool has_bf16_arithmetic();

}  // namespace lambent::kernels
